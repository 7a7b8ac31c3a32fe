"""The console in Chromium, with its virtual authenticator, while the official MCP client waits."""
import contextlib
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.common.virtual_authenticator import VirtualAuthenticatorOptions

from harness import wait_until
from harness.browser import assert_readable, chromium, show_at_width
from harness.mcp import McpClient, McpServer, pin, tool
from harness.process import clean_environment
from harness.services import python_packages

CLIENT = """
import asyncio, json, sys
from mcp import Client

async def main(url, arguments):
    async with Client(url, mode="legacy") as client:
        await client.list_tools()
        result = await client.call_tool("send_mail", json.loads(arguments))
        print(result.is_error, result.content[0].text)

asyncio.run(main(*sys.argv[1:]))
"""
HOSTILE = '<img src=x onerror="document.title=1">pay\u202e\u200b'
# Makes the first call's details load only when the test says so.
DELAY_FIRST_CALL = """
const send = fetch, released = new Promise(resolve => { window.release = resolve; });
let first;
window.fetch = async (url, options) => {
  if (url === "/api/pending" && (first ??= options.body) === options.body)
    await released;
  return send(url, options);
};
"""
LOAD_FIRST_CALL = """
const done = arguments[0], buttons = document.querySelectorAll("[data-slot=approve], [data-slot=revoke]");
new MutationObserver(() => done(Array.from(buttons, button => button.disabled)))
  .observe(document.querySelector(".exact"), { childList: true });
release();
"""
VERIFYING_KEY = VirtualAuthenticatorOptions(has_resident_key=True, has_user_verification=True,
                                            is_user_verified=True)


class Page:
    def __init__(self, browser):
        self.browser = browser

    def find(self, selector):
        def usable():
            found = self.browser.find_elements("css selector", selector)
            return [each for each in found if each.is_displayed() and each.is_enabled()]
        return wait_until(usable, f"{selector} on the page")[0]

    def press(self, selector, notice):
        """With the keyboard, and waits for what the page then says."""
        self.find(selector).send_keys(Keys.ENTER)
        said = self.browser.find_element("id", "notice")
        wait_until(lambda: notice in said.get_attribute("textContent"), f"the page to say {notice}")


@pytest.fixture
def page(console, tmp_path):
    """Enrolled as bob.passkey, and not signed in."""
    with chromium() as browser:
        browser.add_virtual_authenticator(VERIFYING_KEY)
        browser.get(console.start().link(tmp_path / "bob.passkey"))
        Page(browser).press("#enroll-button", "saved as bob.passkey")
        yield Page(browser)


@pytest.fixture
def server(proxy, origin, page, tmp_path):
    server = McpServer(origin, [tool("send_mail")])
    proxy.allow({"host": f"ok.test:{origin.port}", "private": ["127.0.0.1/32"], "mcp": True},
                tools={"send_mail": {"sha256": pin(server.tools[0])}}, approval_required_for=["send_mail"],
                approvers=[str(tmp_path / "bob.passkey")])
    return server


@contextlib.contextmanager
def calling(proxy, server, query):
    packages = python_packages("mcp==2.4.1")
    with subprocess.Popen(["/usr/bin/python3", "-c", CLIENT, server.url, json.dumps({"query": query})],
                          env=clean_environment(**proxy.environment(), PYTHONPATH=packages),
                          stdout=subprocess.PIPE, text=True) as client:
        try:
            yield client
        finally:
            client.kill()


def test_an_approver_approves_declines_allows_and_revokes(proxy, server, page, new_origin):
    browser = page.browser
    with calling(proxy, server, HOSTILE) as client:
        assert "default" not in browser.find_element("tag name", "main").get_attribute("textContent")
        page.press("#sign-in-button", "signed in")
        shown = wait_until(lambda: page.find(".call .exact").text, "the call's details")
        assert HOSTILE[:-2] + "U+202E U+200B" in shown
        assert not browser.find_elements("tag name", "img")
        assert client.poll() is None and server.calls == []
        page.press("[data-slot=approve]", "approved")
        assert client.communicate(timeout=30)[0] == "False found it\n"
    assert [call["arguments"] for call in server.calls] == [{"query": HOSTILE}]

    with calling(proxy, server, "again") as client:
        page.find("[data-slot=note]").send_keys("Ask the team first")
        page.press("[data-slot=decline]", "declined")
        said = client.communicate(timeout=30)[0]
        assert said.startswith("True") and "Ask the team first" in said and len(server.calls) == 1

    url = f"http://127.0.0.1:{new_origin().port}/"
    assert proxy.get(url).reason == "host_not_allowed"
    page.press("[data-slot=allow]", "allowed for the rest of default")
    assert proxy.get(url).status == 200

    with calling(proxy, server, "last") as client:
        page.find("[data-slot=approve]")
        page.press("[data-slot=revoke]", "revoked default")
        assert "found it" not in client.communicate(timeout=30)[0] and len(server.calls) == 1
    assert proxy.get(url).reason == "task_ended"
    assert [entry for entry in browser.get_log("browser") if entry["level"] == "SEVERE"] == []


def test_a_button_that_has_just_moved_cannot_be_pressed(proxy, server, page):
    page.browser.execute_script(DELAY_FIRST_CALL)
    client = McpClient(proxy, server)
    client.list()
    with ThreadPoolExecutor() as threads:
        for query in "line\n" * 5, "row\n" * 5:
            threads.submit(client.call, "send_mail", query=query)
        wait_until(lambda: len(proxy.events(action="approval")) == 2, "both calls to be held")
        page.press("#sign-in-button", "signed in")
        page.find(".call + .call [data-slot=approve]")
        page.find("[data-slot=revoke]")
        assert page.browser.execute_async_script(LOAD_FIRST_CALL) == [True, True, True]
        page.find(".call + .call [data-slot=approve]")
        page.press("[data-slot=revoke]", "revoked default")


def test_it_is_readable_on_a_phone_and_a_desktop_in_light_and_dark(proxy, server, page):
    page.press("#sign-in-button", "signed in")
    proxy.get(f"http://{'a' * 60}.test/")
    with calling(proxy, server, "x" * 300):
        page.find("[data-slot=approve]")
        page.find(".refusal")
        for width, scheme in (375, "dark"), (1280, "light"):
            show_at_width(page.browser, width)
            assert_readable(page.browser, scheme)
