"""A browser tab with the console in it."""

from __future__ import annotations

import os
from pathlib import Path

from playwright.sync_api import Page, expect
from program import Client

AXE = Path(os.environ["NODE_PATH"], "axe-core/axe.min.js").read_text()
FIND_VIOLATIONS = """async () => {
  const { violations } = await axe.run({ preload: false, resultTypes: ["violations"] });
  return violations.flatMap(({ id, nodes }) => nodes.map((node) => `${id}: ${node.html} ${node.failureSummary}`));
}"""
FIND_OVERFLOW = """() => [...document.querySelectorAll("html, main, main *, dialog, dialog *")]
  .filter((element) => element.checkVisibility() && element.getBoundingClientRect().right > innerWidth + 1)
  .map((element) => element.outerHTML.slice(0, 200))"""


class Tab:
    """It notes as a fault each error of a script, breach of the content policy and request to another origin."""

    def __init__(self, page: Page):
        self.page, self.origin, self.faults = page, None, []
        self.main, self.dialog = page.get_by_role("main"), page.get_by_role("dialog")
        self.rows = self.main.locator("tbody tr")
        page.on("pageerror", lambda error: self.faults.append(error.stack))
        page.on("dialog", lambda dialog: (self.faults.append(dialog.message), dialog.dismiss()))
        page.on("console", self._note_message)
        page.on("request", self._note_request)

    def _note_message(self, message):
        if "Content Security Policy" in message.text or "Trusted" in message.text:
            self.faults.append(message.text)

    def _note_request(self, request):
        if not request.url.removeprefix("blob:").startswith(f"{self.origin}/"):
            self.faults.append(request.url)

    def open(self, url):
        self.origin = "/".join(url.split("/")[:3])
        self.page.goto(url)

    def sign_in(self, client: Client, place=""):
        self.open(f"{client.origin}/console#/{place}")
        self.page.get_by_label("Token").fill(client.key)
        self.click("Sign in")
        expect(self.page.locator(".shell")).to_be_visible()

    def go(self, place):
        """Returns once the console has acted on the new address."""
        self.page.evaluate(
            """(place) => new Promise((done) => {
              addEventListener("hashchange", () => done(), { once: true });
              if (location.hash === place) dispatchEvent(new Event("hashchange"));
              else location.hash = place;
            })""",
            f"#/{place}",
        )

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def click(self, name):
        self.button(name).click()

    def confirm(self, name):
        self.dialog.get_by_role("button", name=name, exact=True).click()
        expect(self.page.locator("dialog")).to_have_count(0)

    def choose_tab(self, name):
        self.page.get_by_role("tab", name=name).click()

    def file(self, path):
        """The card of a file, unfolded."""
        card = self.page.locator("details.file", has=self.page.locator("summary").get_by_text(path, exact=True)).last
        if card.get_attribute("open") is None:
            card.locator("summary").click()
        return card

    def shows(self, *texts):
        for text in texts:
            expect(self.main).to_contain_text(text)

    def violations(self):
        if not self.page.evaluate("'axe' in window"):
            self.page.evaluate(f"() => {{ {AXE} }}")
        return self.page.evaluate(FIND_VIOLATIONS)

    def overflow(self):
        """The elements that reach past the window's right edge."""
        return self.page.evaluate(FIND_OVERFLOW)
