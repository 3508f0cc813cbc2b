"""Reads and merges kubeconfig files."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml

from corral_k8s.api.errors import CredentialsError

MAX_FILE_BYTES = 4 << 20

S = TypeVar("S")


class Extension(msgspec.Struct):
    name: str = ""
    extension: Any = None


class Cluster(msgspec.Struct, rename="kebab"):
    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: list[Extension] | None = None


class Variable(msgspec.Struct):
    name: str
    value: str = ""


class Exec(msgspec.Struct, rename="camel"):
    command: str
    api_version: str
    args: list[str] | None = None
    env: list[Variable] | None = None
    install_hint: str = ""
    interactive_mode: str = ""
    provide_cluster_info: bool = False


class User(msgspec.Struct, rename="kebab"):
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    token: str = ""
    token_file: str = msgspec.field(name="tokenFile", default="")
    exec: Exec | None = None
    as_user: str = msgspec.field(name="as", default="")
    as_uid: str = ""
    as_groups: list[str] | None = None
    as_user_extra: dict[str, list[str]] | None = None
    auth_provider: Any = None
    username: str = ""
    password: Any = ""

    def __repr__(self) -> str:
        return "User(...)"


class _Context(msgspec.Struct):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _Entry(msgspec.Struct):
    """Its body is checked only if it is used: a broken entry for another cluster does no harm."""

    name: str | int | None = ""
    cluster: Any = None
    context: Any = None
    user: Any = None


class _File(msgspec.Struct, rename="kebab"):
    current_context: str | int | None = None
    clusters: list[_Entry] | None = None
    contexts: list[_Entry] | None = None
    users: list[_Entry] | None = None


@dataclass(frozen=True, slots=True)
class Selection:
    """What the current context names, with every path made absolute."""

    cluster: Cluster
    user: User
    namespace: str


def read_kubeconfig(paths: Sequence[Path], wanted_context: str = "") -> Selection:
    """Merge the files: the first definition of a name wins."""
    files = [(path, _parse(path)) for path in paths]
    current = next((str(file.current_context) for _, file in files if file.current_context), "")
    if not (current := wanted_context or current):
        raise CredentialsError(
            f"{paths[0]}: no current-context is set; choose one with `kubectl config use-context`"
        )
    context, _ = _find(files, "context", current, _Context)
    cluster, base = _find(files, "cluster", context.cluster, Cluster)
    cluster.certificate_authority = _beside(base, cluster.certificate_authority)
    user = User()
    if context.user:
        user, base = _find(files, "user", context.user, User)
        user.client_certificate = _beside(base, user.client_certificate)
        user.client_key = _beside(base, user.client_key)
        user.token_file = _beside(base, user.token_file)
        if user.exec and "/" in user.exec.command:
            user.exec.command = _beside(base, user.exec.command)
    return Selection(cluster, user, context.namespace)


def read_file(path: str | Path, what: str) -> bytes:
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else "not a valid path"
        # Pasting a key where its path belongs is a common slip.
        shown = repr(str(path)) if len(str(path)) < 200 else "(is it data, not a path?)"
        raise CredentialsError(f"cannot read the {what} {shown}: {cause}") from None
    if len(content) > MAX_FILE_BYTES:
        raise CredentialsError(f"the {what} {str(path)!r} is over {MAX_FILE_BYTES >> 20} MiB")
    return content


def read_pem(data: str, path: str, field: str) -> bytes:
    """The value of `FIELD-data`, or else the file that `FIELD` names, or else nothing."""
    if not data:
        return read_file(path, field) if path else b""
    try:
        return base64.b64decode("".join(data.split()), validate=True)
    except ValueError:
        raise CredentialsError(f"the kubeconfig's {field}-data is not base64") from None


def _parse(path: Path) -> _File:
    try:
        return msgspec.convert(yaml.safe_load(read_file(path, "kubeconfig")) or {}, _File)
    except yaml.MarkedYAMLError as error:
        # The parser's own message quotes the line, which may hold a secret.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise CredentialsError(
            f"{path}:{line}: not one valid YAML document; check indentation, tabs and quotes"
        ) from None
    except yaml.YAMLError:
        raise CredentialsError(f"{path}: not plain text in UTF-8, or UTF-16 with a BOM") from None
    except msgspec.ValidationError as error:
        raise CredentialsError(f"{path}: not a kubeconfig: {error}") from None
    except (RecursionError, ValueError):
        raise CredentialsError(f"{path}: nested too deeply, or a bad date or number") from None


def _find(files: list[tuple[Path, _File]], kind: str, name: str, shape: type[S]) -> tuple[S, Path]:
    for path, file in files:
        for entry in getattr(file, f"{kind}s") or ():
            if str(entry.name) == name:
                try:
                    return msgspec.convert(_without_nulls(getattr(entry, kind) or {}), shape), path
                except msgspec.ValidationError as error:
                    raise CredentialsError(f"{path}: {kind} {name!r}: {error}") from None
    where = ", ".join(str(path) for path, _ in files)
    raise CredentialsError(f"{where}: there is no {kind} named {name!r}")


def _without_nulls(body: Any, within: tuple[str, ...] = ("exec", "env")) -> Any:
    """A key with no value is absent, as for kubectl. `within` is the path to the nested fields."""
    if not isinstance(body, dict):
        return body
    kept = {key: value for key, value in body.items() if value is not None}
    if within and (inner := kept.get(within[0])):
        if isinstance(inner, list):
            kept[within[0]] = [_without_nulls(each, ()) for each in inner]
        else:
            kept[within[0]] = _without_nulls(inner, within[1:])
    return kept


def _beside(kubeconfig: Path, path: str) -> str:
    return str(kubeconfig.absolute().parent / path) if path else ""
