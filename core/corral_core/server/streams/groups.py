"""Looks up a user's groups, for a resource manager that sends none."""

import asyncio
import os
import re
import socket
import ssl
import time
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from corral_core.config import Resolver, valid_user
from corral_core.config.problems import quote
from corral_core.config.secrets import HIDDEN, hide_shapes
from corral_core.intake.tenant import Tenant
from corral_core.messages import AddApplication, Input

if TYPE_CHECKING:
    from sansldap import LDAPClient, LDAPMessage

_KEEP_S = 300
_KEEP_FAILURE_S = 30
_MAX_USER_CHARS = 1024
_MAX_REPLY_BYTES = 4 * 2**20
_THREADS = 8

# The fixed users of YuniKorn's `test` resolver.
_TEST_GROUPS = {
    "testuser1": ("group1000", "group1001"),
    "testuser2": ("100", "group1001", "group1002"),
    "testuser3": ("group1001", "group1002", "group1003", "group1004"),
    "testuser4": ("901", "902"),
}

_FIRST_DN_VALUE = re.compile(r"[A-Za-z][\w-]*=((?:\\.|[^,+\\])*)")
_DN_ESCAPE = re.compile(rb"\\(?:([0-9a-fA-F]{2})|(.))")


class UnknownUserError(Exception):
    """The user's groups could not be found. The text says why."""


class _Answer(NamedTuple):
    groups: tuple[str, ...]
    failure: str
    expires_s: float


class GroupResolver:
    """For use from one event loop."""

    def __init__(
        self,
        ldap_directory: Path = Path("/run/secrets/ldap"),
        *,
        clock: Callable[[], float] = time.monotonic,
        timeout_s: float = 10.0,
        cache_size: int = 10_000,
    ) -> None:
        self._ldap_directory = ldap_directory
        self._clock = clock
        self._timeout_s = timeout_s
        self._cache_size = cache_size
        self._cache: OrderedDict[tuple[Resolver, str], _Answer] = OrderedDict()
        self._running: dict[tuple[Resolver, str], asyncio.Task[_Answer]] = {}
        # Its own threads, so that a directory that hangs cannot take all of the loop's.
        self._threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="corral-groups")
        self._turns = asyncio.Semaphore(_THREADS)

    async def fill_in(self, tenant: Tenant, batch: list[Input]) -> None:
        """Gives each application that names no groups its user's, or else why it has none."""

        async def look_up(index: int, add: AddApplication) -> None:
            if partition := tenant.partition(add.partition):
                try:
                    groups = await self.groups(partition.config.resolver, add.user)
                    batch[index] = replace(add, groups=groups)
                except UnknownUserError as error:
                    batch[index] = replace(add, lookup_error=str(error))

        await asyncio.gather(
            *(
                look_up(index, item)
                for index, item in enumerate(batch)
                if isinstance(item, AddApplication) and item.user and not item.groups
            )
        )

    async def groups(self, kind: Resolver, user: str) -> tuple[str, ...]:
        """The user's groups, the primary one first. Raises UnknownUserError."""
        if len(user) > _MAX_USER_CHARS or not valid_user(user):
            raise UnknownUserError(f"{quote(user)} is not a valid user name")
        if kind == Resolver.NONE:
            return (user,)
        key = (kind, user)
        answer = self._cache.get(key)
        if answer is not None and self._clock() < answer.expires_s:
            self._cache.move_to_end(key)
        else:
            if key not in self._running:
                self._running[key] = asyncio.create_task(self._resolve(kind, user))
            # One caller giving up must not end the lookup for the others.
            answer = await asyncio.shield(self._running[key])
        if answer.failure:
            raise UnknownUserError(answer.failure)
        return answer.groups

    async def _resolve(self, kind: Resolver, user: str) -> _Answer:
        try:
            answer = _Answer(await self._in_thread(kind, user), "", self._clock() + _KEEP_S)
        except UnknownUserError as error:
            failure = f"cannot find the groups of user {quote(user)}: {error}"
            answer = _Answer((), failure, self._clock() + _KEEP_FAILURE_S)
        finally:
            del self._running[kind, user]
        self._cache[kind, user] = answer
        self._cache.move_to_end((kind, user))
        if len(self._cache) > self._cache_size:
            self._cache.popitem(last=False)
        return answer

    async def _in_thread(self, kind: Resolver, user: str) -> tuple[str, ...]:
        loop = asyncio.get_running_loop()
        try:
            # The time starts with its turn: in a burst of new users, waiting is no failure.
            async with self._turns, asyncio.timeout(self._timeout_s):
                return await loop.run_in_executor(self._threads, self._look_up, kind, user)
        except TimeoutError:
            raise UnknownUserError(f"no answer within {self._timeout_s:g} s") from None

    def _look_up(self, kind: Resolver, user: str) -> tuple[str, ...]:
        if kind == Resolver.OS:
            return _os_groups(user)
        if kind == Resolver.LDAP:
            # Read each time, so that a rotated password is picked up.
            return _ldap_groups(_read_ldap_settings(self._ldap_directory), user, self._timeout_s)
        if user not in _TEST_GROUPS:
            raise UnknownUserError("the test resolver has no such user")
        return _TEST_GROUPS[user]


def _os_groups(user: str) -> tuple[str, ...]:
    try:
        import grp
        import pwd

        primary = pwd.getpwnam(user).pw_gid
        ids = [primary, *os.getgrouplist(user, primary)]
    except KeyError:
        raise UnknownUserError("the operating system has no such user") from None
    except (ImportError, OSError) as error:
        raise UnknownUserError(f"the operating system cannot list groups: {error}") from None

    def name(group_id: int) -> str:
        try:
            return grp.getgrgid(group_id).gr_name
        except (KeyError, OverflowError):
            return str(group_id)

    return tuple(dict.fromkeys(map(name, ids)))


@dataclass(frozen=True, slots=True)
class _LdapSettings:
    host: str
    port: int
    base_dn: str
    filter: str
    group_attribute: str
    attributes: tuple[str, ...]
    bind_user: str
    bind_password: str = field(repr=False)
    tls: bool
    insecure: bool


def _read_ldap_settings(directory: Path) -> _LdapSettings:
    def bad(name: str, cause: str) -> UnknownUserError:
        return UnknownUserError(f"the LDAP setting {directory / name} {cause}")

    def read(name: str) -> str:
        try:
            value = (directory / name).read_text(encoding="utf-8-sig").strip()
        except OSError as error:
            raise bad(name, f"cannot be read: {error.strerror}") from None
        except UnicodeDecodeError:
            raise bad(name, "is not UTF-8 text") from None
        if not value:
            raise bad(name, "is empty")
        return value

    def flag(name: str) -> bool:
        value = read(name).lower() if os.path.exists(directory / name) else "false"
        if value not in ("true", "t", "1", "false", "f", "0"):
            raise bad(name, "must be true or false")  # Guessing could send the password in clear.
        return value in ("true", "t", "1")

    host, port, search_filter = read("Host"), read("Port"), read("Filter")
    if not re.fullmatch(r"[0-9]{1,5}", port) or not 0 < int(port) < 2**16:
        raise bad("Port", "must be a number from 1 to 65535")
    if "%s" not in search_filter:
        raise bad("Filter", "must have %s where the user name goes")
    return _LdapSettings(
        host=host,
        port=int(port),
        base_dn=read("BaseDN"),
        filter=search_filter,
        group_attribute=read("GroupAttr"),
        attributes=tuple(filter(None, map(str.strip, read("ReturnAttr").split(",")))),
        bind_user=read("BindUser"),
        bind_password=read("BindPassword"),
        tls=flag("SSL"),
        insecure=flag("Insecure"),
    )


def _ldap_groups(settings: _LdapSettings, user: str, timeout_s: float) -> tuple[str, ...]:
    from sansldap import LDAPError

    try:
        values = _ldap_search(settings, user, timeout_s)
    except TimeoutError:
        raise
    except (OSError, LDAPError, ValueError, IndexError) as error:  # The last two: garbled replies.
        text = f"LDAP at {settings.host}:{settings.port}: {error}"
        raise UnknownUserError(hide_shapes(text)) from None
    # As in YuniKorn, the primary group is named like the user, known to the directory or not.
    return tuple(dict.fromkeys([user, *filter(None, map(_group_name, values))]))


def _ldap_search(settings: _LdapSettings, user: str, timeout_s: float) -> list[bytes]:
    from sansldap import LDAPClient, LDAPFilter, SearchResultEntry

    escaped = "".join(f"\\{byte:02x}" for byte in user.encode())
    try:
        search_filter = LDAPFilter.from_string(settings.filter.replace("%s", escaped))
    except ValueError as error:
        raise UnknownUserError(f"the LDAP setting Filter is not valid: {error}") from None
    deadline_s = time.monotonic() + timeout_s
    client = LDAPClient()
    with _connect(settings, timeout_s) as connection:
        client.bind_simple(settings.bind_user, settings.bind_password)
        _exchange(client, connection, "bind", deadline_s, settings.bind_password)
        attributes = list(dict.fromkeys([*settings.attributes, settings.group_attribute]))
        client.search_request(settings.base_dn, filter=search_filter, attributes=attributes)
        replies = _exchange(client, connection, "search", deadline_s, settings.bind_password)
        client.unbind()
        with suppress(OSError):
            connection.sendall(client.data_to_send())
    # Referrals are not followed: that would send the password to another server.
    return [
        value
        for reply in replies
        if isinstance(reply, SearchResultEntry)
        for attribute in reply.attributes
        if attribute.name.lower() == settings.group_attribute.lower()
        for value in attribute.values
    ]


def _connect(settings: _LdapSettings, timeout_s: float) -> socket.socket:
    connection = socket.create_connection((settings.host, settings.port), timeout_s)
    if not settings.tls:
        return connection
    with connection:  # Wrapping takes the descriptor over, so this closes it only on a failure.
        context = ssl.create_default_context()
        if settings.insecure:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        return context.wrap_socket(connection, server_hostname=settings.host)


def _exchange(
    client: "LDAPClient", connection: socket.socket, what: str, deadline_s: float, password: str
) -> list["LDAPMessage"]:
    """Send the request that the client holds, and read up to its last reply."""
    from sansldap import BindResponse, LDAPResultCode, SearchResultDone

    connection.sendall(client.data_to_send())
    replies: list[LDAPMessage] = []
    received = 0
    while not (replies and isinstance(last := replies[-1], BindResponse | SearchResultDone)):
        if (left_s := deadline_s - time.monotonic()) <= 0:
            raise TimeoutError
        connection.settimeout(left_s)
        data = connection.recv(2**16)
        received += len(data)
        if not data:
            raise ConnectionError("the server closed the connection")
        if received > _MAX_REPLY_BYTES:
            raise ValueError(f"the reply is larger than {_MAX_REPLY_BYTES // 2**20} MiB")
        replies += client.receive(data)
    if last.result.result_code != LDAPResultCode.SUCCESS:
        reason = last.result.result_code.name.lower().replace("_", " ")
        detail = last.result.diagnostics_message.replace(password, HIDDEN)
        raise ValueError(f"{what} refused: {reason}" + (f", {quote(detail)}" if detail else ""))
    return replies


def _group_name(value: bytes) -> str:
    """`dev` from `cn=dev,ou=groups`; a value that is no DN is the name itself."""
    text = value.decode(errors="replace")
    if (found := _FIRST_DN_VALUE.match(text)) is None:
        return text
    name = _DN_ESCAPE.sub(lambda m: m[2] or bytes([int(m[1], 16)]), found[1].encode())
    return name.decode(errors="replace")
