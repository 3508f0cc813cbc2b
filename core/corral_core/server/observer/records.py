"""A note as si.v1 event records, in the JSON that YuniKorn gives them."""

from collections.abc import Callable
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct

from corral_core.objects.journal import Note, Owner, What
from corral_proto import si

_E = si.EventRecord
_Field = Callable[[Note], str]


class Record(Struct, omit_defaults=True, gc=False):
    type: int
    objectID: str = ""
    message: str = ""
    timestampNano: int = 0
    eventChangeType: int = 0
    eventChangeDetail: int = 0
    referenceID: str = ""
    resource: dict[str, dict[str, dict[str, int]]] | None = None


def _key(note: Note) -> str:
    return note.allocation.key if note.allocation else note.name


def _node(note: Note) -> str:
    return note.allocation.node_id if note.allocation else note.node_id


_app, _queue = attrgetter("owner.app_id"), attrgetter("owner.queue")
_user, _group = attrgetter("owner.user"), attrgetter("owner.group")


class _Form(NamedTuple):
    type: int
    subject: _Field
    change: int
    detail: int
    reference: _Field | None = None


def _booking(change: int, detail: int) -> list[_Form]:
    return [
        _Form(_E.NODE, _node, change, _E.NODE_ALLOC, _key),
        _Form(_E.APP, _app, change, detail, _key),
        _Form(_E.USERGROUP, _user, change, _E.UG_USER_RESOURCE, _queue),
        _Form(_E.USERGROUP, _group, change, _E.UG_GROUP_RESOURCE, _queue),
    ]


_ABOUT_AN_ASK = [_Form(_E.REQUEST, _key, _E.NONE, _E.DETAILS_NONE, _app)]
# Those that need an application come after those that do not, and those that need a group last.
_FORMS = {
    What.ASKED: [_Form(_E.APP, _app, _E.ADD, _E.APP_REQUEST, _key)],
    What.ASK_CANCELLED: [_Form(_E.APP, _app, _E.REMOVE, _E.REQUEST_CANCEL, _key)],
    What.ASK_TIMED_OUT: [_Form(_E.APP, _app, _E.REMOVE, _E.REQUEST_TIMEOUT, _key)],
    What.ASK_REJECTED: _ABOUT_AN_ASK,
    What.WAITS: _ABOUT_AN_ASK,
    What.EVICTING: _ABOUT_AN_ASK,
    What.ALLOCATED: _booking(_E.ADD, _E.APP_ALLOC),
    What.STOPPED: _booking(_E.REMOVE, _E.ALLOC_CANCEL),
    What.TIMED_OUT: _booking(_E.REMOVE, _E.ALLOC_TIMEOUT),
    What.PREEMPTED: _booking(_E.REMOVE, _E.ALLOC_PREEMPT),
    What.REPLACED: _booking(_E.REMOVE, _E.ALLOC_REPLACED),
    What.LOST: _booking(_E.REMOVE, _E.ALLOC_NODEREMOVED),
    What.APP_ADDED: [
        _Form(_E.APP, _app, _E.ADD, _E.APP_NEW),
        _Form(_E.QUEUE, _queue, _E.ADD, _E.QUEUE_APP, _app),
        _Form(_E.USERGROUP, _group, _E.SET, _E.UG_APP_LINK, _app),
    ],
    What.APP_MOVED: [_Form(_E.APP, _app, _E.SET, _E.DETAILS_NONE)],
    What.APP_REMOVED: [
        _Form(_E.QUEUE, _queue, _E.REMOVE, _E.QUEUE_APP, _app),
        _Form(_E.APP, _app, _E.REMOVE, _E.DETAILS_NONE),
        _Form(_E.USERGROUP, _group, _E.REMOVE, _E.UG_APP_LINK, _app),
    ],
    What.APP_REJECTED: [_Form(_E.APP, _app, _E.SET, _E.APP_REJECT)],
    What.SET_ASIDE: [_Form(_E.APP, _app, _E.NONE, _E.DETAILS_NONE)],
    What.NO_QUEUE_SLOT: [_Form(_E.APP, _app, _E.NONE, _E.APP_CANNOTRUN_QUEUE)],
    What.QUEUE_SLOT: [_Form(_E.APP, _app, _E.NONE, _E.APP_RUNNABLE_QUEUE)],
    What.NO_USER_SLOT: [_Form(_E.APP, _app, _E.NONE, _E.APP_CANNOTRUN_QUOTA)],
    What.USER_SLOT: [_Form(_E.APP, _app, _E.NONE, _E.APP_RUNNABLE_QUOTA)],
    What.NODE_ADDED: [_Form(_E.NODE, _node, _E.ADD, _E.DETAILS_NONE)],
    What.NODE_REJECTED: [_Form(_E.NODE, _node, _E.NONE, _E.DETAILS_NONE)],
    What.NODE_RESIZED: [_Form(_E.NODE, _node, _E.SET, _E.NODE_CAPACITY)],
    What.NODE_SCHEDULABLE: [_Form(_E.NODE, _node, _E.SET, _E.NODE_SCHEDULABLE)],
    What.NODE_REMOVED: [_Form(_E.NODE, _node, _E.REMOVE, _E.NODE_DECOMISSION)],
    What.RESERVED: [_Form(_E.NODE, _node, _E.ADD, _E.NODE_RESERVATION, _key)],
    What.UNRESERVED: [_Form(_E.NODE, _node, _E.REMOVE, _E.NODE_RESERVATION, _key)],
    What.QUEUE_ADDED: [_Form(_E.QUEUE, _queue, _E.ADD, _E.DETAILS_NONE)],
    What.QUEUE_CREATED: [_Form(_E.QUEUE, _queue, _E.ADD, _E.QUEUE_DYNAMIC)],
    What.QUEUE_MAX: [_Form(_E.QUEUE, _queue, _E.SET, _E.QUEUE_MAX)],
    What.QUEUE_GUARANTEED: [_Form(_E.QUEUE, _queue, _E.SET, _E.QUEUE_GUARANTEED)],
    What.QUEUE_TYPE: [_Form(_E.QUEUE, _queue, _E.SET, _E.QUEUE_TYPE)],
    What.QUEUE_TRIMMED: [_Form(_E.QUEUE, _queue, _E.SET, _E.QUEUE_PREEMPTION)],
    What.QUEUE_REMOVED: [_Form(_E.QUEUE, _queue, _E.REMOVE, _E.DETAILS_NONE)],
    What.QUEUE_SWEPT: [_Form(_E.QUEUE, _queue, _E.REMOVE, _E.QUEUE_DYNAMIC)],
    What.USER_LIMITED: [_Form(_E.USERGROUP, _key, _E.SET, _E.UG_USER_LIMIT, _queue)],
    What.USER_UNLIMITED: [_Form(_E.USERGROUP, _key, _E.REMOVE, _E.UG_USER_LIMIT, _queue)],
    What.GROUP_LIMITED: [_Form(_E.USERGROUP, _key, _E.SET, _E.UG_GROUP_LIMIT, _queue)],
    What.GROUP_UNLIMITED: [_Form(_E.USERGROUP, _key, _E.REMOVE, _E.UG_GROUP_LIMIT, _queue)],
}
_DETAILS = dict(_E.ChangeDetail.items())


def _widths(forms: list[_Form]) -> tuple[tuple[int, int], tuple[int, int]]:
    foreign = 1 if forms[0].detail == _E.NODE_ALLOC else len(forms)
    return (foreign, foreign), (sum(form.subject is not _group for form in forms), len(forms))


# How many events a note makes: by what it is, whether it has an application, and whether a group.
_WIDTHS = {what: _widths(_FORMS[what]) for what in What}


def width(what: What, owner: Owner) -> int:
    return _WIDTHS[what][owner.app_id != ""][owner.group != ""]


def record(note: Note, index: int, time_ns: int) -> Record:
    kind, subject, change, detail, reference = _FORMS[note.what][index]
    amounts, text = note.allocation.amounts if note.allocation else note.amounts, note.text
    if note.what is What.APP_MOVED:
        # si.v1 no longer has a number for Starting.
        detail = _DETAILS.get(f"APP_{note.name.upper()}", _E.DETAILS_NONE)
        text = text if detail else note.name
    return Record(
        kind,
        subject(note),
        text,
        time_ns,
        change,
        detail,
        reference(note) if reference else "",
        {"resources": {name: {"value": n} for name, n in amounts}} if amounts else None,
    )
