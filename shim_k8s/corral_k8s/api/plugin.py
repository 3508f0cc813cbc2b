"""Runs a kubeconfig's `exec` plugin, as EKS, GKE and AKS need."""

import asyncio
import base64
import contextlib
import os
from datetime import datetime
from subprocess import DEVNULL, PIPE
from typing import Annotated, Any

import msgspec

from corral_k8s.api.errors import CredentialsError, one_line
from corral_k8s.api.kubeconfig import Cluster, Exec
from corral_k8s.patience import at_most

TIMEOUT_S = 60
_SHORTEST_SECRET = 8


class Grant(msgspec.Struct, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: Annotated[datetime, msgspec.Meta(tz=True)] | None = None

    def __repr__(self) -> str:
        return "Grant(...)"


class _ExecCredential(msgspec.Struct):
    status: Grant


async def run_plugin(plugin: Exec, cluster: Cluster, authority: bytes, attended: bool) -> Grant:
    """If `attended` it talks to the person itself, who has all the time that signing in takes."""
    interactive = attended and plugin.interactive_mode != "Never" and os.isatty(0)
    name = f"the credential plugin {plugin.command!r}"
    environment = os.environ | {variable.name: variable.value for variable in plugin.env or ()}
    environment["KUBERNETES_EXEC_INFO"] = _exec_info(plugin, cluster, authority, interactive)
    command = [plugin.command, *(plugin.args or ())]
    try:
        process = await asyncio.create_subprocess_exec(
            *command,
            env=environment,
            stdin=None if interactive else DEVNULL,
            stdout=PIPE,
            stderr=None if attended else PIPE,
        )
    except (OSError, ValueError) as error:
        raise CredentialsError(
            one_line(f"cannot run {name}: {error}. {plugin.install_hint}")
        ) from None
    try:
        async with asyncio.timeout(None if attended else TIMEOUT_S):
            output, complaint = await process.communicate()
    except TimeoutError:
        raise CredentialsError(f"{name} did not finish within {TIMEOUT_S} s") from None
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await at_most(1, process.wait())  # Its children may hold the pipes.
    if process.returncode:
        said = _without_settings(plugin, complaint) if complaint else "it gave no token"
        raise CredentialsError(f"{name} exited with status {process.returncode}: {said}")
    try:
        grant = msgspec.json.decode(output, type=_ExecCredential).status
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise CredentialsError(f"{name} printed no ExecCredential: {error}") from None
    if not grant.token and not (grant.client_certificate_data and grant.client_key_data):
        raise CredentialsError(f"{name} gave neither a token nor a certificate with its key")
    return grant


def _without_settings(plugin: Exec, complaint: bytes) -> str:
    """Its arguments and environment hold client secrets, and it may repeat them."""
    text = complaint[-(2**16) :].decode(errors="replace")
    values = [variable.value for variable in plugin.env or ()]
    values += [
        word.partition("=")[2] if word.startswith("-") else word for word in plugin.args or ()
    ]
    for value in sorted(values, key=len, reverse=True):
        if len(value) >= _SHORTEST_SECRET:
            text = text.replace(value, "[hidden]")
    return one_line(text[-500:])


def _exec_info(plugin: Exec, cluster: Cluster, authority: bytes, interactive: bool) -> str:
    spec: dict[str, Any] = {"interactive": interactive}
    if plugin.provide_cluster_info:
        extensions = {entry.name: entry.extension for entry in cluster.extensions or ()}
        fields = {
            "server": cluster.server,
            "certificate-authority-data": base64.b64encode(authority).decode(),
            "tls-server-name": cluster.tls_server_name,
            "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
            "proxy-url": cluster.proxy_url,
            "config": extensions.get("client.authentication.k8s.io/exec"),
        }
        spec["cluster"] = {key: value for key, value in fields.items() if value}
    info = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    return msgspec.json.encode(info).decode()
