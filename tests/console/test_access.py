"""Keys, tokens and roles, and what another page can do."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect
from program import skill

APPROVE = """async ([url, options]) => {
  const body = JSON.stringify({ approve: true, scope: "always" });
  const sent = fetch(url, { method: "POST", body, credentials: "include", ...options });
  return sent.then((reply) => reply.status, () => 0);
}"""
FRAME = """(url) => new Promise((loaded) => {
  document.body.append(Object.assign(document.createElement("iframe"), { src: url, onload: () => loaded() }));
})"""


class BlankPage(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(b"<!doctype html><title>Another page</title><body>")


@pytest.fixture
def another_origin():
    with ThreadingHTTPServer(("127.0.0.1", 0), BlankPage) as pages:
        threading.Thread(target=pages.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{pages.server_port}"
        pages.shutdown()


def test_each_role_sees_only_what_it_may_use(tab, tenant):
    everyones = ["Skills", "Runs", "Cells", "Secrets", "Usage"]
    approvers = ["Inbox", "Skills", "Runs", "Cells", "Grants", "Secrets", "Usage"]
    for user, screens in [("ci", everyones), ("on-call", approvers), ("lead", [*approvers[:-1], "Audit", "Usage"])]:
        tab.sign_in(tenant.user(user), "audit")
        expect(tab.page.get_by_role("navigation").get_by_role("link")).to_have_text(screens)
        expect(tab.page.get_by_role("heading", level=1)).to_have_text("Audit" if user == "lead" else "Not available")
        tab.go("skills")
        tab.shows("No skills yet")
        expect(tab.button("Upload a skill")).to_have_count(int(user != "ci"))
        tab.click("Sign out")
        assert tab.page.evaluate("sessionStorage.length") == 0


def test_a_server_takes_no_wrong_token_no_token_from_a_link_and_no_revoked_one(tab, tenant):
    tab.open(f"{tenant.server.origin}/console#key={tenant.bot.key}")
    tab.shows("The key in that address does not work here")
    tab.page.get_by_label("Token").fill("wrong")
    tab.click("Sign in")
    expect(tab.page.get_by_role("alert")).to_be_visible()

    tab.sign_in(tenant.bot)
    tab.shows("No skills yet")
    tenant.server.skillcell("token", "revoke", tenant.tokens["support-bot"]["id"])
    tab.go("runs")
    tab.shows("Sign in", "was revoked")


def test_a_laptops_key_leaves_the_address_and_stays_in_its_tab(tab, laptop):
    tab.open(laptop.url)
    expect(tab.page).to_have_url(f"{laptop.origin}/console#/inbox")
    tab.page.reload()
    tab.shows("You are all caught up")
    assert tab.page.context.cookies() == []
    assert tab.page.evaluate("localStorage.length") == 0

    other = tab.page.context.new_page()
    other.goto(f"{laptop.origin}/console")
    expect(other.get_by_role("main")).to_contain_text("open the address that skillcell console printed")


def test_a_page_with_no_key_or_of_another_origin_can_neither_approve_nor_frame_it(tab, laptop, another_origin):
    laptop.add("greeter", skill("greeter"))
    route = f"{laptop.origin}/v1/approvals/{laptop.skillcell('run', 'greeter', 'scripts/main.sh')['request_id']}"
    tab.open(laptop.url)
    expect(tab.button("Approve once")).to_be_visible()
    assert tab.page.evaluate(APPROVE, [route, {}]) == 401

    other = tab.page.context.new_page()
    other.goto(another_origin)
    with_key = {"headers": {"Authorization": f"Bearer {laptop.url.split('#key=')[1]}"}}
    for options in [{"mode": "no-cors"}, with_key]:
        assert other.evaluate(APPROVE, [route, options]) == 0
    fetched = []
    other.on("request", lambda request: fetched.append(request.resource_type))
    with other.expect_event("requestfailed", lambda request: request.resource_type == "document") as refusal:
        other.evaluate(FRAME, laptop.url)
    assert "BLOCKED" in refusal.value.failure
    assert "script" not in fetched

    approvals = laptop.skillcell("approvals", "list")
    assert (approvals["grants"], len(approvals["pending"])) == ([], 1)
