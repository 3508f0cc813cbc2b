"""What is public is in the manual. Metrics and the chart's values are checked elsewhere."""

import re

import corral_mock
import corral_proto
from corral_core.server import Core
from corral_core.server.http import listener
from corral_proto import brakes, pb, query, si
from tests.docs.pages import COMMANDS, PACKAGES, PAGES, faults, flags, source


def listed(*pages):
    """The words that they show as code."""
    return set(re.findall(r"\w+", " ".join(s for p in pages for s in PAGES[f"docs/{p}.md"].spans)))


def calls(*modules):
    services = [each for module in modules for each in module.DESCRIPTOR.services_by_name.values()]
    return [method for service in services for method in service.methods]


def test_every_flag_is_listed():
    for verb in COMMANDS:
        page = PAGES["docs/simulate.md" if verb == "simulate" else "docs/cli.md"]
        wanted = {flag for flag in flags(verb) if flag.startswith("--")} - {"--help"}
        assert wanted <= set(re.findall(r"--[a-z-]+", page.text)), verb


def test_every_json_key_is_listed():
    pages = {"Preview": "what-if", "Usage": "chargeback"}
    for call in calls(query, brakes):
        fields = [] if call.server_streaming else list(call.output_type.fields)
        for field in fields:
            if field.message_type and not field.message_type.GetOptions().map_entry:
                fields.extend(field.message_type.fields)
        keys = {field.name for field in fields} - {"next_page_token"}
        assert not keys - listed(pages.get(call.name, "cli")), call.name


def test_every_call_change_and_event_is_listed():
    kinds = [each.DESCRIPTOR.oneofs_by_name["kind"].fields for each in (pb.Change, pb.Event)]
    parts = [*calls(si, pb, query, brakes), *kinds[0], *kinds[1]]
    assert not {each.name for each in parts} - listed("protocol")


async def test_every_route_is_listed():
    async with Core() as core:
        routes = [each for module in listener.ROUTE_MODULES for each in module.routes(core.engine)]
    paths = [re.sub(r"/\{.*?\}", "", route.path) for route in routes]
    spans = " ".join(PAGES["docs/rest.md"].spans)
    assert not [path for path in paths if not re.search(rf"/{path.rpartition('/')[2]}\b", spans)]


def test_every_key_of_the_config_is_listed():
    tuples = re.findall(r"(?m)^_\w+_KEYS = \(([^)]*)\)", source("core/corral_core/config"))
    keys = set(re.findall(r'"(\w+)"', " ".join(tuples)))
    assert keys > {"submitacl", "placementrules"}
    shapes = set(re.findall(r"(\w+)=", PAGES["docs/pricing.md"].text))
    assert not keys - listed("config") - shapes


def test_every_annotation_and_variable_is_listed():
    promised = set(PAGES["docs/compatibility.md"].spans)
    names = re.compile(r"(?<![\w.])corral\.io/([a-z-]+)")
    used = set(names.findall(source(*PACKAGES)))
    assert not used - promised
    assert not faults(lambda page: set(names.findall(page.text)) - used)
    variables = {each.envvar for command in COMMANDS.values() for each in command.params}
    assert not variables - promised - {None}


def test_every_property_is_listed():
    names = re.compile(r"[\"`](corral\.(?!io|v1|rec\b|yaml)[a-z]+(?:\.[a-z]+)*)")
    used = set(names.findall(source("core/corral_core/config")))
    assert used == set(names.findall(PAGES["docs/config.md"].text))
    assert not faults(lambda page: set(names.findall(page.text)) - used)


def test_the_python_names_can_be_imported():
    table = PAGES["docs/compatibility.md"].text.partition("## Python")[2]
    rows = [re.findall(r"`([\w.]+)`", re.sub(r"\(.*?\)", "", row)) for row in table.splitlines()]
    for module, *names in filter(None, rows):
        assert not set(names) - set(dir(__import__(module, fromlist=names))), module


def test_what_the_packages_export_is_listed():
    assert not {*corral_proto.__all__, *corral_mock.__all__} - listed("compatibility")
