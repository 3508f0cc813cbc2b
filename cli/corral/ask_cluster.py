"""`corral why` through the Kubernetes API server."""

import re
from pathlib import Path

from google.protobuf import json_format

from corral.terminal import UserError, plain
from corral_k8s.api import ApiError, Client, CredentialsError, UnreachableError, load_credentials
from corral_k8s.why_api import GROUP, NAME, PATH, VERSION
from corral_proto import query


async def ask_cluster(
    pod: str, namespace: str | None, kubeconfig: Path | None, context: str, remedies: bool
) -> tuple[str, list[query.Explanation]]:
    """The pod's full name, and its explanations. The credentials go to the API server alone."""
    try:
        credentials = load_credentials(kubeconfig, context, attended=True)
    except CredentialsError as error:
        raise UserError(str(error)) from None
    before, _, name = pod.rpartition("/")
    if before not in ("", "pod", "pods"):  # As kubectl prints one.
        if namespace and namespace != before:
            raise UserError(f"'{plain(pod)}' is not in the namespace '{plain(namespace)}'")
        namespace = before
    namespace = namespace or credentials.namespace or "default"
    if not (NAME.fullmatch(namespace) and NAME.fullmatch(name)):
        raise UserError(f"'{plain(namespace)}/{plain(name)}' is not the name of a pod")
    path, params = PATH.format(namespace=namespace, name=name), {"remedies": str(int(remedies))}
    try:
        async with Client(credentials) as client:
            body = await client.request("GET", path, params=params, retry=False)
        answer = json_format.Parse(body, query.WhyResponse(), ignore_unknown_fields=True)
    except ApiError as error:
        raise UserError(_advice(error)) from None
    except UnreachableError as error:
        raise UserError(str(error)) from None
    except (json_format.ParseError, ValueError):
        raise UserError(f"what answers at {credentials.server} is not an API server") from None
    return f"{namespace}/{name}", list(answer.explanations)


def _advice(error: ApiError) -> str:
    if error.status == 401:
        return "the API server does not accept the kubeconfig's credentials; have they expired?"
    if error.status in (400, 429) or re.search("pod |Corral", error.message):
        return error.message
    return (
        f"{error}\nIs Corral's APIService {VERSION}.{GROUP} installed, available and open to you? "
        "The chart's why.enabled adds it. Without it, 'kubectl describe pod' gives the reason."
    )
