"""`why` as an aggregated API, so that users ask the API server, with their own credentials."""

import re

NAME = re.compile(r"[a-z0-9][-.a-z0-9]{0,252}")  # Of a namespace or a pod.
GROUP = "why.corral.io"
VERSION = "v1"
ROOT = f"/apis/{GROUP}/{VERSION}"
PATH = ROOT + "/namespaces/{namespace}/explanations/{name}"
