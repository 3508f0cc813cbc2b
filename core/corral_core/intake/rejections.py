"""What becomes of an input that is refused: a reply, and a note for those who watch."""

from corral_core.intake import nodes
from corral_core.intake.checks import MAX_NAME_LENGTH
from corral_core.messages import (
    AddApplication,
    ChangeCount,
    ChangeNode,
    Charges,
    EndedWork,
    Input,
    PutAsk,
    RefuseEviction,
    Rejected,
    Release,
    RemoveApplication,
    SetAttributes,
    Usage,
)
from corral_core.objects.journal import Journal, Owner, What


def may_be_a_repeat(item: Input) -> bool:
    """Removing or changing what is gone is not an error."""
    if isinstance(item, ChangeNode):
        return item.action not in nodes.CREATIONS
    if isinstance(item, Charges | EndedWork):
        return True
    return isinstance(item, Release | RemoveApplication | SetAttributes | RefuseEviction | Usage)


def note(journal: Journal, item: Input, rejection: Rejected) -> None:
    name, text = rejection.name, rejection.reason
    if isinstance(item, AddApplication):
        journal.add(What.APP_REJECTED, Owner(name, item.queue[:MAX_NAME_LENGTH]), text=text)
    elif rejection.what == "allocation":
        journal.add(What.ASK_REJECTED, Owner(rejection.app_id), name, text=text)
    elif rejection.what == "node":
        journal.add(What.NODE_REJECTED, node_id=name, text=text)


def reply(partition: str, item: Input, reason: str) -> Rejected:
    # An overlong name is cut, or the reply could be more than the client accepts.
    cut = slice(4 * MAX_NAME_LENGTH)
    partition = partition[cut]
    match item:
        case ChangeNode():
            return Rejected(partition, "node", item.node_id[cut], reason)
        case AddApplication():
            return Rejected(partition, "application", item.app_id[cut], reason)
        case PutAsk() | ChangeCount():
            return Rejected(partition, "allocation", item.key[cut], reason, item.app_id[cut])
    return Rejected(partition, "change", "", reason)
