"""si.v1 must stay wire-compatible with YuniKorn: every number, name and type is pinned here."""

import pytest
from google.protobuf import descriptor_pb2

from corral_proto import si

# "number name:type", where no type is a string. A leading "-" marks what is reserved.
MESSAGES = {
    "RegisterResourceManagerRequest": (
        "1 rmID, 2 version, 3 policyGroup, 4 buildInfo:map, 5 config, 6 extraConfig:map"
    ),
    "RegisterResourceManagerResponse": "",
    "AllocationRequest": (
        "2 releases:AllocationReleasesRequest, 3 rmID, 4 allocations:[]Allocation, -1, -asks"
    ),
    "AllocationResponse": (
        "1 new:[]Allocation, 2 released:[]AllocationRelease, "
        "5 rejectedAllocations:[]RejectedAllocation, -3, -releasedAsks, -4, -rejected"
    ),
    "Allocation": (
        "1 allocationKey, 2 allocationTags:map, 5 resourcePerAlloc:Resource, 6 priority:int32, "
        "8 nodeID, 9 applicationID, 10 partitionName, 11 taskGroupName, 12 placeholder:bool, "
        "14 originator:bool, 15 preemptionPolicy:PreemptionPolicy, "
        "-3, -UUID, -7, -queueName, -13, -allocationID"
    ),
    "PreemptionPolicy": "1 allowPreemptSelf:bool, 2 allowPreemptOther:bool",
    "AllocationReleasesRequest": (
        "1 allocationsToRelease:[]AllocationRelease, -2, -allocationAsksToRelease"
    ),
    "AllocationRelease": (
        "1 partitionName, 2 applicationID, 4 terminationType:TerminationType, 5 message, "
        "6 allocationKey, -3, -UUID, -7, -allocationID"
    ),
    "RejectedAllocation": "1 allocationKey, 2 applicationID, 3 reason",
    "ApplicationRequest": (
        "1 new:[]AddApplicationRequest, 2 remove:[]RemoveApplicationRequest, 3 rmID"
    ),
    "AddApplicationRequest": (
        "1 applicationID, 2 queueName, 3 partitionName, 4 ugi:UserGroupInformation, 5 tags:map, "
        "6 executionTimeoutMilliSeconds:int64, 7 placeholderAsk:Resource, 8 gangSchedulingStyle"
    ),
    "RemoveApplicationRequest": "1 applicationID, 2 partitionName",
    "UserGroupInformation": "1 user, 2 groups:[]string",
    "ApplicationResponse": (
        "1 rejected:[]RejectedApplication, 2 accepted:[]AcceptedApplication, "
        "3 updated:[]UpdatedApplication"
    ),
    "AcceptedApplication": "1 applicationID",
    "RejectedApplication": "1 applicationID, 2 reason",
    "UpdatedApplication": "1 applicationID, 2 state, 3 stateTransitionTimestamp:int64, 4 message",
    "NodeRequest": "1 nodes:[]NodeInfo, 2 rmID",
    "NodeInfo": (
        "1 nodeID, 2 action:ActionFromRM, 3 attributes:map, 4 schedulableResource:Resource, "
        "-5, -occupiedResource, -6, -existingAllocations"
    ),
    "NodeResponse": "1 rejected:[]RejectedNode, 2 accepted:[]AcceptedNode",
    "AcceptedNode": "1 nodeID",
    "RejectedNode": "1 nodeID, 2 reason",
    "Resource": "1 resources:map<string,Quantity>",
    "Quantity": "1 value:int64",
    "PredicatesArgs": "1 allocationKey, 2 nodeID, 3 allocate:bool",
    "PreemptionPredicatesArgs": (
        "1 allocationKey, 2 nodeID, 3 preemptAllocationKeys:[]string, 4 startIndex:int32"
    ),
    "PreemptionPredicatesResponse": "1 success:bool, 2 index:int32",
    "UpdateContainerSchedulingStateRequest": (
        "1 applicationID, 2 allocationKey, 3 state:SchedulingState, 4 reason"
    ),
    "UpdateConfigurationRequest": (
        "2 rmID, 3 policyGroup, 4 config, 5 extraConfig:map, -1, -configs"
    ),
    "EventRecord": (
        "1 type:Type, 2 objectID, 5 message, 6 timestampNano:int64, 7 eventChangeType:ChangeType, "
        "8 eventChangeDetail:ChangeDetail, 9 referenceID, 10 resource:Resource, "
        "-3, -groupID, -4, -reason"
    ),
}

# Numbers count up from zero, or from the last one given.
ENUMS = {
    "TerminationType": (
        "UNKNOWN_TERMINATION_TYPE STOPPED_BY_RM TIMEOUT PREEMPTED_BY_SCHEDULER PLACEHOLDER_REPLACED"
    ),
    "NodeInfo.ActionFromRM": (
        "UNKNOWN_ACTION_FROM_RM CREATE UPDATE DRAIN_NODE DECOMISSION DRAIN_TO_SCHEDULABLE "
        "CREATE_DRAIN"
    ),
    "UpdateContainerSchedulingStateRequest.SchedulingState": (
        "UNKNOWN_SCHEDULING_STATE SKIPPED SCHEDULED RESERVED FAILED"
    ),
    "EventRecord.Type": "UNKNOWN_EVENTRECORD_TYPE REQUEST APP NODE QUEUE USERGROUP",
    "EventRecord.ChangeType": "NONE SET ADD REMOVE",
    "EventRecord.ChangeDetail": """
        DETAILS_NONE 100 REQUEST_CANCEL REQUEST_ALLOC REQUEST_TIMEOUT
        200 APP_ALLOC APP_REQUEST APP_REJECT APP_NEW APP_ACCEPTED
        206 APP_RUNNING APP_COMPLETING APP_COMPLETED APP_FAILING APP_FAILED APP_RESUMING APP_EXPIRED
        APP_CANNOTRUN_QUEUE APP_RUNNABLE_QUEUE APP_CANNOTRUN_QUOTA APP_RUNNABLE_QUOTA
        300 NODE_DECOMISSION
        302 NODE_SCHEDULABLE NODE_ALLOC NODE_CAPACITY NODE_OCCUPIED NODE_RESERVATION
        400 QUEUE_CONFIG QUEUE_DYNAMIC QUEUE_TYPE QUEUE_MAX QUEUE_GUARANTEED QUEUE_APP QUEUE_ALLOC
        QUEUE_PREEMPTION 500 ALLOC_CANCEL ALLOC_PREEMPT ALLOC_TIMEOUT ALLOC_REPLACED
        ALLOC_NODEREMOVED
        600 UG_USER_LIMIT UG_GROUP_LIMIT UG_APP_LINK UG_USER_RESOURCE UG_GROUP_RESOURCE
    """,
}


def type_of(field):
    message = field.message_type
    if message and message.GetOptions().map_entry:
        return "map<{},{}>".format(*map(type_of, message.fields)).replace("<string,string>", "")
    named = message or field.enum_type
    scalar = descriptor_pb2.FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()
    return "[]" * field.is_repeated + (named.name if named else scalar)


def test_the_tables_are_complete():
    messages = si.DESCRIPTOR.message_types_by_name
    nested = [f"{m.name}.{enum.name}" for m in messages.values() for enum in m.enum_types]
    assert set(messages) == set(MESSAGES)
    assert {*si.DESCRIPTOR.enum_types_by_name, *nested} == set(ENUMS)


@pytest.mark.parametrize("name", MESSAGES)
def test_message(name):
    message, proto = si.DESCRIPTOR.message_types_by_name[name], descriptor_pb2.DescriptorProto()
    message.CopyToProto(proto)
    found = {f"{f.number} {f.name}:{type_of(f)}".removesuffix(":string") for f in message.fields}
    found |= {f"-{n}" for span in proto.reserved_range for n in range(span.start, span.end)}
    found |= {f"-{name}" for name in proto.reserved_name}
    assert found == set(filter(None, MESSAGES[name].split(", ")))


@pytest.mark.parametrize("name", ENUMS)
def test_enum(name):
    want, number = {}, 0
    for word in ENUMS[name].split():
        if word.isdigit():
            number = int(word)
        else:
            want[word], number = number, number + 1
    enum = si.DESCRIPTOR.pool.FindEnumTypeByName(f"si.v1.{name}")
    assert {value.name: value.number for value in enum.values} == want


def test_service():
    service = si.DESCRIPTOR.pool.FindServiceByName("si.v1.Scheduler")
    found = {
        m.name: (m.input_type.name, m.output_type.name, m.client_streaming, m.server_streaming)
        for m in service.methods
    }
    register = "RegisterResourceManager"
    assert found == {
        register: (f"{register}Request", f"{register}Response", False, False),
        **{
            f"Update{kind}": (f"{kind}Request", f"{kind}Response", True, True)
            for kind in ("Allocation", "Application", "Node")
        },
    }


def test_the_secret_option():
    field = si.DESCRIPTOR.extensions_by_name["si_secret"]
    found = field.containing_type.full_name, field.number, type_of(field)
    assert found == ("google.protobuf.FieldOptions", 1059, "bool")
