"""Reviewing and answering requests."""

import time
from concurrent.futures import ThreadPoolExecutor

from playwright.sync_api import expect
from program import skill

WANTS = "metadata: {requires: {hosts: [api.example.com], env: [WEATHER_KEY]}}\n"


def requests(tab):
    return tab.page.get_by_role("list", name="Pending requests").get_by_role("listitem")


def opened(tab):
    return tab.page.get_by_role("region", name="Request")


def test_a_request_shows_who_asks_what_it_gets_what_changed_and_the_copy_that_will_run(tab, tenant):
    tenant.granted("weather", "echo start\necho old\n")
    tenant.lead.send("PUT", "v1/secrets/WEATHER_KEY", {"value": "a made-up value"})
    files = {"notes.txt": "as it was asked", "requirements.txt": "httpx\n"}
    tenant.lead.upload(skill("weather", "echo start\necho new\n", files, fields=WANTS))
    tenant.bot.ask("weather", "two words")
    tab.sign_in(tenant.user("on-call"))

    for text in ["support-bot", "scripts/main.sh 'two words'", "Changed since its last grant"]:
        expect(opened(tab)).to_contain_text(text)
    expect(opened(tab).locator(".reach .chip code")).to_contain_text(["api.example.com", "WEATHER_KEY", "httpx"])
    diff = opened(tab).locator("details:has(.diff)", has=tab.page.locator("summary", has_text="scripts/main.sh"))
    expect(diff.locator(".line.removed")).to_have_text("echo old")
    expect(diff.locator(".line.added")).to_have_text("echo new")
    expect(tab.file("scripts/main.sh").locator(".line")).to_have_text(["echo start", "echo new"])
    expect(tab.file("notes.txt")).to_contain_text("as it was asked")


def test_once_lets_that_command_run_one_time_and_opens_no_other_request(tab, tenant):
    tenant.lead.upload(skill("greeter"))
    first, other = tenant.bot.ask("greeter", "first"), tenant.bot.ask("greeter", "other")
    tab.sign_in(tenant.lead, f"inbox/{first}")
    tab.button("Approve once").dblclick()

    tab.shows("Approved once")
    expect(tab.button("Approve once")).to_have_count(0)
    assert tenant.bot.answer(other)["state"] == "pending"
    assert tenant.bot.run("greeter", "first")["stdout"] == "hello first\n"
    assert tenant.bot.run("greeter", "first")["status"] == "approval_required"


def test_always_is_for_the_user_who_asked_unless_the_approver_widens_it(tab, tenant):
    tenant.lead.upload(skill("greeter"))
    tenant.bot.ask("greeter")
    tab.sign_in(tenant.lead)
    tab.click("Always allow…")
    before = time.time()
    tab.dialog.get_by_label("For how long").select_option(label="For 7 days")
    for words in ["lets support-bot run any command with greeter", "for 7 days, or until the skill changes"]:
        expect(tab.dialog).to_contain_text(words)
    tab.confirm("Always allow")

    [grant] = tenant.lead.grants()
    assert grant["user"] == "support-bot"
    assert before - 2 <= grant["expires_at"] - 7 * 86400 <= time.time() + 2
    tenant.user("ci").ask("greeter")
    tab.page.get_by_role("link", name="Next request").click()
    tab.click("Always allow…")
    tab.dialog.get_by_label("Every user of").check()
    expect(tab.dialog).to_contain_text(f"lets every user of {tenant.name} run")
    tab.confirm("Always allow")
    assert (None, None) in [(grant["user"], grant["expires_at"]) for grant in tenant.lead.grants()]


def test_a_new_request_leaves_a_half_written_reason_alone_and_the_requester_is_told_it(tab, tenant):
    tenant.lead.upload(skill("greeter"))
    first = tenant.bot.ask("greeter", "first")
    tab.sign_in(tenant.lead)
    tab.click("Decline…")
    tab.dialog.get_by_label("Reason").fill("Not on a ")
    second = tenant.bot.ask("greeter", "second")
    expect(tab.page).to_have_title("(2) Inbox · skillcell")
    tab.page.keyboard.type("Friday.")
    tab.confirm("Decline")

    assert tenant.bot.answer(first) == {"state": "declined", "reason": "Not on a Friday."}
    assert tenant.bot.answer(second)["state"] == "pending"


def test_the_list_is_live_but_holds_still_under_the_pointer(tab, tenant):
    tenant.lead.upload(skill("greeter"))
    tab.sign_in(tenant.lead)
    tab.shows("You are all caught up")
    first = tenant.bot.ask("greeter", "first")
    requests(tab).get_by_role("link").click()
    expect(opened(tab)).to_contain_text("main.sh first")

    tenant.bot.ask("greeter", "second")
    expect(tab.button("Show 1 new")).to_be_visible()
    expect(requests(tab)).to_have_count(1)
    opened(tab).hover()
    expect(requests(tab)).to_have_count(2)

    tenant.lead.send("POST", f"v1/approvals/{first}", {"approve": False})
    expect(tab.button("Approve once")).to_be_disabled()
    expect(opened(tab)).to_contain_text("main.sh first")
    expect(tab.page.get_by_role("navigation").get_by_role("link", name="Inbox")).to_have_text("Inbox1")


def test_several_are_answered_at_once_after_a_list_of_what_each_opens(tab, tenant):
    tenant.lead.upload(skill("weather", fields="metadata: {requires: {hosts: [api.example.com]}}\n"))
    for name in ["greeter", "spared"]:
        tenant.lead.upload(skill(name))
    for name, argument in [("weather", "a"), ("greeter", "b"), ("greeter", "c"), ("spared", "d")]:
        tenant.bot.ask(name, argument)
    tab.sign_in(tenant.lead)
    expect(requests(tab)).to_have_count(4)
    tab.page.get_by_label("Select all that are shown").check()
    tab.page.get_by_label("Select spared").uncheck()
    tab.click("Always…")
    expect(tab.dialog.locator(".briefs > li")).to_have_count(3)
    expect(tab.dialog).to_contain_text("api.example.com")
    tab.confirm("Always allow")

    expect(requests(tab)).to_have_count(1)
    given = {(grant["skill_name"], grant["user"], *grant["hosts"]) for grant in tenant.lead.grants()}
    assert given == {("greeter", "support-bot"), ("weather", "support-bot", "api.example.com")}


def test_a_request_is_chosen_and_answered_with_the_keyboard_alone(tab, tenant):
    def tab_to(target):
        expect(target).to_be_visible()
        for _ in range(30):
            if target.evaluate("(element) => element === document.activeElement"):
                return
            tab.page.keyboard.press("Tab")
        raise AssertionError(f"The Tab key does not reach {target}")

    tenant.lead.upload(skill("greeter"))
    ids = [tenant.bot.ask("greeter", argument) for argument in "ab"]
    tab.sign_in(tenant.lead)
    tab.page.mouse.move(0, 0)
    top, below = (requests(tab).nth(index).get_by_role("link") for index in range(2))
    tab_to(top)
    tab.page.keyboard.press("ArrowDown")
    expect(below).to_be_focused()
    chosen = below.get_attribute("href").split("/")[-1]
    tab.page.keyboard.press("Enter")
    expect(opened(tab)).to_contain_text(chosen)
    tab_to(tab.button("Decline…"))
    tab.page.keyboard.press("Enter")
    expect(tab.dialog).to_be_visible()
    tab.page.keyboard.press("Escape")
    expect(tab.page.locator("dialog")).to_have_count(0)
    expect(tab.button("Decline…")).to_be_focused()
    tab_to(tab.button("Approve once"))
    tab.page.keyboard.press("Enter")

    expect(tab.page.get_by_role("link", name="Next request")).to_be_focused()
    assert [one for one in ids if tenant.bot.answer(one)["state"] == "approved"] == [chosen]


def test_a_thousand_requests_are_listed_in_pieces_and_any_can_be_found_and_answered(tab, tenant):
    tenant.lead.upload(skill("greeter"))
    bot = tenant.bot
    with ThreadPoolExecutor(3) as pool:
        ids = list(pool.map(lambda number: bot.ask("greeter", f"n{number:04}"), range(1000)))
    tab.sign_in(tenant.lead)
    expect(tab.page).to_have_title("(1,000) Inbox · skillcell")
    expect(requests(tab)).to_have_count(100)
    tab.click("Show more")
    expect(requests(tab)).to_have_count(200)

    tab.page.get_by_label("Filter requests").fill("n0007")
    requests(tab).filter(has_text="n0007").get_by_role("link").click()
    expect(opened(tab)).to_contain_text(ids[7])
    tab.click("Approve once")
    expect(tab.page).to_have_title("(999) Inbox · skillcell")
    assert bot.answer(ids[7])["state"] == "approved"
