"""What of an explanation may be shown to someone who may read one pod."""

from corral_proto import query


def of_pod(answer: query.WhyResponse, uid: str, *, with_nodes: bool) -> list[query.Explanation]:
    """Anyone can give a pod another tenant's application id, so that tells nothing of the rest."""
    found = []
    for whole in answer.explanations:
        app = whole.application
        if app.application_id == uid:  # Someone has named an application after this pod.
            continue
        shown = query.Explanation(
            application=query.ApplicationInfo(
                rm_id=app.rm_id,
                partition=app.partition,
                application_id=app.application_id,
                queue=app.queue,
                min_members=app.min_members,
                estimated_start_ns=app.estimated_start_ns if whole.waiting else 0,
            ),
            waiting=[asks for asks in whole.waiting if list(asks.ask_keys) == [uid]],
            node_id=whole.node_id,
            remedies=whole.remedies,
            remedies_note=whole.remedies_note,
        )
        if not with_nodes:
            _drop_nodes(shown)
        found.append(shown)
    return found


def _drop_nodes(explanation: query.Explanation) -> None:
    for asks in explanation.waiting:
        asks.ClearField("reserved_nodes")
    for remedy in explanation.remedies:
        if remedy.like_node:
            remedy.message = remedy.message.replace(f" like {remedy.like_node}", "", 1)
            remedy.like_node = ""
