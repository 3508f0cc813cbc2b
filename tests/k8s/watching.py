"""A watch that shows every change, where an informer may skip to the latest."""

import json
from contextlib import aclosing

_FOR_EVER_S = 86400


async def every_change(client, path, version):
    """Yields each object as it was after a change, and whether that was its deletion.

    A server that is short of CPU ends the watches that fall behind, so this one carries on.
    """
    while True:
        params = {"watch": "true", "resourceVersion": version, "timeoutSeconds": str(_FOR_EVER_S)}
        async with aclosing(client.stream(path, params, _FOR_EVER_S)) as stream:
            async for lines in stream:
                for event in map(json.loads, lines):
                    assert event["type"] != "ERROR", f"the watch of {path} has a gap: {event}"
                    version = event["object"]["metadata"]["resourceVersion"]
                    yield event["object"], event["type"] == "DELETED"
