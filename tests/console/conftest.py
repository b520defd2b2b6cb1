"""One Chromium and one server for all tests. Each test has a tab and a tenant, or a laptop, of its own."""

from __future__ import annotations

import itertools
import os

import pytest
from playwright.sync_api import expect, sync_playwright
from program import PATIENCE_SECONDS, Machine, Tenant
from tab import Tab

CHROMIUM = os.environ.get("SKILLCELL_CHROMIUM", "/usr/bin/chromium")
SERVER_SETTINGS = '[tenants.capped]\nhosts = ["*.example.com"]\nsessions = 2\n'
TENANT_NUMBERS = itertools.count()

expect.set_options(timeout=PATIENCE_SECONDS * 1000)


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        # No name resolves, so that neither the browser nor a broken page can reach anything but the loopback.
        options = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=options)


@pytest.fixture
def tab(browser):
    with browser.new_context(viewport={"width": 1280, "height": 800}, reduced_motion="reduce") as context:
        context.set_default_timeout(PATIENCE_SECONDS * 1000)
        opened = Tab(context.new_page())
        yield opened
        assert opened.faults == []


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    machine = Machine(tmp_path_factory.mktemp("server"), SERVER_SETTINGS)
    machine.serve("serve", "--listen", "127.0.0.1:0", "--grace", "0")
    yield machine
    machine.stop()


@pytest.fixture
def tenant(server):
    return Tenant(server, f"team-{next(TENANT_NUMBERS)}")


@pytest.fixture
def laptop(tmp_path):
    machine = Machine(tmp_path)
    machine.serve("console", "--no-open", "--port", "0")
    yield machine
    machine.skillcell("stop", "--all")
    machine.stop()
