import asyncio
import getpass
import ssl
import subprocess
from contextlib import asynccontextmanager, closing, suppress

import pytest
import sansldap
import trustme

from corral_core.config import Resolver
from corral_core.server.streams.groups import GroupResolver, UnknownUserError

MEMBER_OF = [b"CN=dev,OU=Groups,DC=test", rb"cn=a\,b\C3\A9,dc=test", b"plain", b"cn=dev,dc=other"]
GROUPS = ("user1", "dev", "a,bé", "plain")


class Directory:
    """An LDAP server that knows one user."""

    def __init__(self):
        self.searches = []
        self.instead = None  # Bytes to answer with before hanging up.
        self.awake = asyncio.Event()
        self.awake.set()
        self.called = asyncio.Event()

    async def serve(self, reader, writer):
        session = sansldap.LDAPServer()
        with closing(writer), suppress(sansldap.ProtocolError, ConnectionError):
            while data := await reader.read(4096):
                self.called.set()
                await self.awake.wait()
                if self.instead is not None:
                    writer.write(self.instead)
                    return
                for request in session.receive(data):
                    self.answer(session, request)
                writer.write(session.data_to_send())

    def answer(self, session, request):
        codes, number = sansldap.LDAPResultCode, request.message_id
        if isinstance(request, sansldap.BindRequest):
            known = (request.name, request.authentication.password) == ("cn=reader", "sécret")
            code = codes.SUCCESS if known else codes.INVALID_CREDENTIALS
            session.bind_response(number, result_code=code)
            return
        self.searches.append(request)
        if request.filter == sansldap.FilterEquality("uid", b"user1"):
            attributes = [sansldap.PartialAttribute("MemberOf", MEMBER_OF)]
            session.search_result_entry(number, "uid=user1,dc=test", attributes)
            session.search_result_reference(number, ["ldap:///dc=elsewhere"])
        code = codes.SUCCESS if request.base_object == "dc=test" else codes.NO_SUCH_OBJECT
        session.search_result_done(number, result_code=code)


@asynccontextmanager
async def directory(secrets, tls=None, **changes):
    served = Directory()
    async with await asyncio.start_server(served.serve, "127.0.0.1", 0, ssl=tls) as server:
        settings = {
            "Host": "127.0.0.1",
            "Port": server.sockets[0].getsockname()[1],
            "BaseDN": "dc=test",
            "Filter": "(uid=%s)",
            "GroupAttr": "memberOf",
            "ReturnAttr": "cn, memberOf",
            "BindUser": "cn=reader",
            "BindPassword": "sécret",
        } | changes
        for name, value in settings.items():
            if value is not None:
                (secrets / name).write_text(f"{value}\n", encoding="utf-8")
        yield served
        served.awake.set()


@pytest.mark.parametrize(
    ("kind", "user", "want"),
    [(Resolver.NONE, "a", ("a",)), (Resolver.TEST, "testuser1", ("group1000", "group1001"))],
)
async def test_simple_resolvers(tmp_path, kind, user, want):
    assert await GroupResolver(tmp_path).groups(kind, user) == want


async def test_the_os_resolver_agrees_with_id(tmp_path):
    user = getpass.getuser()
    want = subprocess.check_output(["id", "-Gn", user], text=True).split()
    assert list(await GroupResolver(tmp_path).groups(Resolver.OS, user)) == want


@pytest.mark.parametrize("kind", [Resolver.OS, Resolver.TEST])
async def test_an_unknown_user(tmp_path, kind):
    with pytest.raises(UnknownUserError, match=r"'no-such-user': .* no such user"):
        await GroupResolver(tmp_path).groups(kind, "no-such-user")


async def test_ldap(tmp_path):
    async with directory(tmp_path) as served:
        resolver = GroupResolver(tmp_path)
        assert await resolver.groups(Resolver.LDAP, "user1") == GROUPS
        assert await resolver.groups(Resolver.LDAP, "host$") == ("host$",)
    assert served.searches[0].attributes == ["cn", "memberOf"]
    assert served.searches[1].filter == sansldap.FilterEquality("uid", b"host$")


@pytest.mark.parametrize(
    "user", ["", "*", "a)(uid=b", "a\0", "a" * 1025], ids=lambda u: repr(u[:9])
)
async def test_a_bad_name_never_reaches_the_directory(tmp_path, user):
    async with directory(tmp_path) as served:
        with pytest.raises(UnknownUserError, match="not a valid user name"):
            await GroupResolver(tmp_path).groups(Resolver.LDAP, user)
    assert not served.called.is_set()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"BindPassword": "wrong"}, "bind refused: invalid credentials"),
        ({"BaseDN": "dc=wrong"}, "search refused: no such object"),
        ({"BindUser": None}, "BindUser cannot be read"),
        ({"BindPassword": ""}, "BindPassword is empty"),
        ({"Port": "ldap"}, "Port must be a number"),
        ({"Filter": "(uid=a)"}, "Filter must have %s"),
        ({"Filter": "(uid=%s"}, "Filter is not valid"),
        ({"SSL": "yes"}, "SSL must be true or false"),
    ],
)
async def test_bad_ldap_settings(tmp_path, changes, cause):
    async with directory(tmp_path, **changes):
        with pytest.raises(UnknownUserError, match=cause):
            await GroupResolver(tmp_path).groups(Resolver.LDAP, "user1")


@pytest.mark.parametrize("reply", [b"", b"HTTP/1.1 400 Bad Request\r\n" * 9, b"\x30\x02\x02\x00"])
async def test_a_server_that_does_not_speak_ldap(tmp_path, reply):
    async with directory(tmp_path) as served:
        served.instead = reply
        with pytest.raises(UnknownUserError, match=r"LDAP at 127\.0\.0\.1"):
            await GroupResolver(tmp_path).groups(Resolver.LDAP, "user1")


async def test_a_silent_server_times_out(tmp_path):
    async with directory(tmp_path) as served:
        served.awake.clear()
        with pytest.raises(UnknownUserError, match=r"no answer within 0\.05 s"):
            await GroupResolver(tmp_path, timeout_s=0.05).groups(Resolver.LDAP, "user1")


@pytest.mark.parametrize(
    ("issued_to", "trusted", "insecure", "works"),
    [
        ("127.0.0.1", True, "false", True),
        ("127.0.0.1", False, "false", False),
        ("other.test", True, "false", False),
        ("other.test", False, "true", True),
    ],
)
async def test_tls(tmp_path, monkeypatch, issued_to, trusted, insecure, works):
    authority = trustme.CA()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(issued_to).configure_cert(context)
    (authority if trusted else trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    async with directory(tmp_path, context, SSL="true", Insecure=insecure):
        lookup = GroupResolver(tmp_path).groups(Resolver.LDAP, "user1")
        if works:
            assert await lookup == GROUPS
        else:
            with pytest.raises(UnknownUserError, match="certificate verify failed"):
                await lookup


@pytest.mark.parametrize(("base", "kept_s"), [("dc=test", 300), ("dc=wrong", 30)])
async def test_answers_and_failures_expire(tmp_path, base, kept_s):
    clock = [0]
    resolver = GroupResolver(tmp_path, clock=lambda: clock[0])
    searches = []
    async with directory(tmp_path, BaseDN=base) as served:
        for clock[0] in (0, kept_s - 1, kept_s):
            with suppress(UnknownUserError):
                await resolver.groups(Resolver.LDAP, "user1")
            searches.append(len(served.searches))
    assert searches == [1, 1, 2]


async def test_a_full_cache_drops_the_least_recently_used(tmp_path):
    resolver = GroupResolver(tmp_path, cache_size=2)
    async with directory(tmp_path) as served:
        for user in "abacab":
            await resolver.groups(Resolver.LDAP, user)
    assert b"".join(search.filter.value for search in served.searches) == b"abcb"


async def test_callers_share_a_lookup_even_if_the_first_gives_up(tmp_path):
    resolver = GroupResolver(tmp_path)
    async with directory(tmp_path) as served:
        served.awake.clear()
        first, *rest = [asyncio.create_task(resolver.groups(Resolver.LDAP, "user1")) for _ in "abc"]
        await served.called.wait()
        first.cancel()
        served.awake.set()
        assert await asyncio.gather(*rest) == [GROUPS, GROUPS]
    assert len(served.searches) == 1
