"""The dashboard as a person uses it."""

import re
from contextlib import asynccontextmanager

import pytest
import pytest_asyncio
from aiohttp import web
from aiohttp.test_utils import TestServer as Proxy
from playwright.async_api import expect

from corral_core.server import Core
from corral_core.server.brake_service import ControlService
from corral_core.server.http import listen_http
from corral_mock import ResourceManager
from tests.access.keys import READER, Pki
from tests.access.site import guarded
from tests.brakes.switches import request as brake_request
from tests.cli.process import ANY_PORT, started
from tests.dashboard.chromium import chromium
from tests.dashboard.scenes import GPU, add_node, busy, queues, submit
from tests.http.site import serving
from tests.k8s.control_plane import free_ports

pytestmark = [pytest.mark.slow, pytest.mark.asyncio(loop_scope="module")]
PATIENCE_MS = 90_000  # After a slow refresh the page rests for up to 15 s.
expect.set_options(timeout=PATIENCE_MS)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    async with chromium() as browser:
        yield browser


@asynccontextmanager
async def visiting(browser, address, view="", prefix="/", scheme="http", **options):
    """Fails on a script's error, a breach of the policy, and a request for anything else."""
    faults, base = [], f"{scheme}://{address}{prefix}"
    async with await browser.new_context(**options) as context:
        context.set_default_timeout(PATIENCE_MS)
        page = await context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda m: "Failed to load" in m.text or faults.append(m.text))
        page.on("request", lambda each: each.url.startswith(base) or faults.append(each.url))
        await page.goto(f"{base}#/{view}")
        yield page
    assert not faults


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def link(page, name):
    return page.get_by_role("link", name=name, exact=True)


async def follow(page, view):
    await page.evaluate("view => { location.hash = `#/${view}` }", view)


async def test_the_demo_opens_on_a_busy_cluster(browser):
    async with started(
        "demo", "--listen", ANY_PORT, "--http", ANY_PORT, "--duration", 3600
    ) as demo:
        address = (await demo.expect(r"The dashboard is at http://(\S+)/", "stdout"))[1]
        async with visiting(browser, address) as page:
            await expect(page.locator(".rack")).to_have_count(6)
            await expect(page.locator(".map .cell")).to_have_count(192)
            await expect(page.locator(".map .cell.unhealthy")).to_have_count(1)
            await expect(card(page, "Waiting longest")).to_contain_text("giant-1")
            await link(page, "llm").click()
            await expect(page.locator(".plot")).to_contain_text("guaranteed 72")


async def test_signing_in_and_out_with_a_token(browser, tmp_path):
    async with (
        guarded(Pki(tmp_path)) as site,
        ResourceManager(site.core.connect) as manager,
        visiting(browser, site.http, "nodes", scheme="https", ignore_https_errors=True) as page,
    ):
        manager.add_node("n1", {"vcore": 1000})
        await manager.sync()
        await page.get_by_label("Token").fill("wröng…")
        await page.keyboard.press("Enter")
        await expect(page.get_by_role("alert")).to_have_text("That token is not accepted.")
        await page.get_by_label("Token").fill(f" {READER} ")
        await page.keyboard.press("Enter")
        await expect(page.get_by_role("heading", name="Nodes", exact=True)).to_be_visible()
        assert READER not in page.url + await page.content()
        await page.reload()
        await page.get_by_role("button", name="Sign out").click()
        await expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


async def test_from_the_overview_to_why_a_job_waits_and_what_helps(browser):
    async with busy() as site, visiting(browser, site.address) as page:
        bar = card(page, "Queues").get_by_role("img").nth(2)
        await expect(bar).to_have_accessible_name("0 in use, 12 waiting, 4 guaranteed, 8 max")
        await link(page, "next").click()
        await expect(page.locator(".tiles")).to_contain_text(
            re.compile("Place in line1 of 1.*Estimated startin 9m 55s")
        )
        await expect(card(page, "Why it waits")).to_contain_text("Room is held on n1, n2")
        await expect(card(page, "State history")).to_contain_text("Accepted")
        (said,) = (await site.get("/api/v1/why?name=next&remedies=1"))["explanations"]
        assert said["remedies"]
        await expect(page.locator(".remedies li")).to_have_text(
            [each["message"] for each in said["remedies"]], ignore_case=True
        )

        site.rm.remove_application("train")
        await site.rm.sync()
        await expect(card(page, "Members").locator("tbody tr")).to_have_count(2)
        await expect(card(page, "Why it waits")).to_have_count(0)
        await link(page, "n2").click()
        await expect(card(page, "Devices").get_by_role("link")).to_have_text(["next"] * 4)

        site.rm.fail_node("n2")
        await site.rm.sync()
        await expect(page.locator("main")).to_contain_text("There is no node")
        await link(page, "Evictions").click()
        await expect(page.locator("tbody tr")).to_contain_text(re.compile("next.*n2.*Node removed"))


async def test_the_keyboard_is_enough_and_a_refresh_keeps_its_place(browser):
    async with busy() as site, visiting(browser, site.address, "applications") as page:
        keys, names = page.keyboard, page.locator("tbody td:first-child a")
        await expect(names).to_have_text(["giant", "next", "train"])
        await keys.type("/ann")
        await expect(names).to_have_text(["giant", "next"])
        submit(site.rm, "late", "root.ml.a", 9, 4)
        await site.rm.sync()
        await expect(names).to_have_text(["giant", "next", "late"])
        await keys.type(" ml")
        await expect(names).to_have_text(["giant", "late"])
        await page.reload()
        await expect(page.get_by_role("searchbox")).to_have_value("ann ml")
        for key in ["/", *["Tab"] * 5, "Enter"]:
            await keys.press(key)
        await expect(page.get_by_role("heading", name="giant")).to_be_focused()

        await follow(page, "nodes")
        await link(page, "r2").focus()
        for key in ("Tab", "ArrowDown", "ArrowDown", "Enter"):
            await keys.press(key)
        await expect(page.locator(".heading")).to_contain_text("n3Device fault")
        await page.go_back()
        await expect(page.locator(".rack")).to_have_count(2)


# The page is drawn between the second key and the event that tells it of its new address.
TYPED_FAST = """box => new Promise((done) => {
  const type = (text) => {
    box.value = text;
    box.dispatchEvent(new Event("input"));
  };
  const second = () => {
    type("an");
    document.querySelector("[title='Switch between light and dark']").click();
    done(box.value);
  };
  addEventListener("hashchange", second, { once: true });
  type("a");
})"""


async def test_a_refresh_takes_back_no_key(browser):
    async with busy() as site, visiting(browser, site.address, "applications") as page:
        assert await page.get_by_role("searchbox").evaluate(TYPED_FAST) == "an"
        await expect(page.locator("tbody td:first-child a")).to_have_text(["giant", "next"])


async def test_a_quote_and_a_preview(browser):
    async with busy() as site, visiting(browser, site.address, "quote") as page:
        await page.get_by_label("Each needs").fill("lots")
        await page.keyboard.press("Enter")
        await expect(page.get_by_role("alert")).to_contain_text("is not like memory=8Gi")
        await page.get_by_label("Each needs").fill(f"{GPU}=4")
        await page.keyboard.press("Enter")
        await expect(card(page, "Answer")).to_contain_text(re.compile("Price3.*Evicts2.*train"))

        await link(page, "Preview").click()
        editor, ask = page.get_by_role("textbox", name="queues.yaml"), page.locator(".primary")
        await expect(editor).to_have_value(queues())
        await editor.fill("partitions: [")
        await ask.click()
        await expect(page.get_by_role("alert")).to_contain_text(re.compile(r":\d"))
        saved = {"name": "q.yaml", "mimeType": "text/plain", "buffer": queues(12).encode("utf-16")}
        await page.get_by_label("Open a file").set_input_files(saved)
        await expect(editor).to_have_value(queues(12))
        await ask.click()
        await expect(card(page, "Queues")).to_contain_text(re.compile("root.ml.aChanged.*8.*12"))

        await page.get_by_role("button", name="Undo edits").click()
        await page.get_by_label("Take nodes away").fill("n1")
        await ask.click()
        await expect(card(page, "On those nodes")).to_contain_text("train Gang broken")


async def test_names_are_only_ever_text(browser):
    name = """<img src=x onerror="document.title=1"><b>'&amp;#?/%2e=+"""
    async with serving() as site:
        rm = site.rm
        for id in (name, "lost"):
            add_node(rm, id, name, attributes={name: name})
        rm.update_node(name, {GPU: 4, "constructor": 1})
        submit(rm, name, "root.a", 2, 4, bid=1)
        submit(rm, "a\u202eb", "root.a", 1, 4)
        await rm.sync()
        rm.fail_node("lost")
        await rm.sync()
        async with visiting(browser, site.address) as page:
            for tab in ("Overview", "Evictions", "Nodes", "Applications"):
                await page.locator(".tabs").get_by_text(tab).click()
                named = page.locator(f".view-{tab.lower()}").get_by_text(name)
                await named.filter(visible=True).first.wait_for()
                await expect(page.locator("main img")).to_have_count(0)
            await expect(link(page, "a\\u202eb")).to_be_visible()
            await link(page, name).first.click()
            await expect(page.locator("h1")).to_have_text(name)
            await card(page, "Members").get_by_role("link").click()
            await expect(card(page, "Attributes")).to_contain_text(name * 2)
            await expect(page).to_have_title(f"{name} · Corral")
            await expect(page.locator("main img")).to_have_count(0)


async def test_an_empty_core_and_one_that_goes_and_returns(browser):
    address = f"127.0.0.1:{free_ports(1)[0]}"
    async with Core() as core:
        listening = listen_http(core, address)
        await listening.__aenter__()
        async with visiting(browser, address) as page:
            await expect(page.locator("h1")).to_have_text("No cluster is connected yet")
            async with ResourceManager(core.connect, config=queues()) as rm:
                await rm.sync()
                await expect(card(page, "Nodes")).to_contain_text("There are no nodes yet")
                stop = brake_request("queue", "root", note="<b>x</b>")
                await ControlService(core.engine).SetBrake(stop, None)
                await expect(page.get_by_role("alert")).to_contain_text("queue root: <b>x</b>.")
                await listening.__aexit__(None, None, None)
                await expect(page.get_by_role("alert")).to_contain_text("The core does not answer")
                await expect(card(page, "Queues")).to_contain_text("web")
            async with listen_http(core, address):
                await expect(page.get_by_role("alert")).to_contain_text("mock is disconnected")
                await follow(page, "constructor")
                await expect(page.locator("h1")).to_have_text("Not found")


async def test_it_works_behind_a_prefix_and_remembers_light_or_dark(browser):
    async def forward(request):
        async with site.client.get(request.raw_path.removeprefix("/tools/corral")) as answer:
            body = await answer.read()
        return web.Response(body=body, status=answer.status, content_type=answer.content_type)

    app = web.Application()
    app.router.add_get("/tools/corral/{rest:.*}", forward)
    async with (
        busy() as site,
        Proxy(app, host="127.0.0.1") as proxy,
        visiting(
            browser, f"127.0.0.1:{proxy.port}", prefix="/tools/corral/", color_scheme="dark"
        ) as page,
    ):
        await expect(card(page, "Nodes")).to_have_css("background-color", "rgb(23, 27, 36)")
        await page.get_by_role("button", name="Switch between light and dark").click()
        await page.reload()
        await expect(card(page, "Nodes")).to_have_css("background-color", "rgb(255, 255, 255)")


async def test_many_nodes_are_squares_until_a_rack_is_chosen(browser):
    async with serving() as site:
        for index in range(240):
            add_node(site.rm, f"n{index}", f"r{index // 20}", broken=0 if index == 30 else None)
        await site.rm.sync()
        async with visiting(browser, site.address, "nodes") as page:
            await expect(page.locator(".dense .node")).to_have_count(240)
            await expect(page.locator(".dense .fault")).to_have_attribute("href", "#/node?id=n30")
            await link(page, "r1").click()
            await expect(page.locator(".map .cell")).to_have_count(80)
