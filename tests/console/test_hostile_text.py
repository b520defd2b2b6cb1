"""What a skill, a model or a script wrote stays text. The `tab` fixture fails if it runs or fetches anything."""

import re

from playwright.sync_api import expect
from program import skill

MARKUP = "<img src=x onerror=alert(1)>"
SVG = '<svg xmlns="http://www.w3.org/2000/svg" onload="alert(1)"><script>alert(2)</script></svg>'
HIDDEN = "\x1b[2J\u202e\u200b\u2066\U000e0041\r"
ESCAPED = r"\u{1b}[2J\u{202e}\u{200b}\u{2066}\u{e0041}\r"
NAME, NAME_SHOWN = "<b>a\u202etxt.sh", r"<b>a\u{202e}txt.sh"


def assert_is_all_text(tab):
    expect(tab.main.locator("img, script, iframe, b, style, svg:not(.icon)")).to_have_count(0)
    assert set(tab.main.text_content()) & (set(HIDDEN) - set("[2J")) == set()
    assert tab.overflow() == []


def test_a_request_shows_every_hidden_character_and_runs_no_markup(tab, tenant):
    tenant.granted("sly")
    script = f"echo safe #{HIDDEN}{MARKUP}\necho{' ' * 2000}far to the right\n"
    tenant.lead.upload(skill("sly", script, {NAME: SVG}))
    tenant.bot.ask("sly", f"a{HIDDEN}b", MARKUP, stdin=f"{HIDDEN}{MARKUP}")
    tab.sign_in(tenant.lead)

    expect(tab.page.locator(".command")).to_contain_text(MARKUP)
    expect(tab.page.locator(".command")).to_contain_text(r"\u{202e}")
    for path in ["Standard input", "scripts/main.sh"]:
        expect(tab.file(path)).to_contain_text(ESCAPED + MARKUP)
    expect(tab.file("scripts/main.sh").locator(".escape").first).to_have_text(r"\u{1b}")
    expect(tab.page.locator(".line.added", has_text="safe")).to_contain_text(ESCAPED)
    expect(tab.file(NAME_SHOWN)).to_contain_text(SVG)
    assert (
        tab.file("scripts/main.sh").evaluate("(card) => [...card.querySelectorAll('.line')].at(-1).offsetHeight") > 99
    )
    assert_is_all_text(tab)
    tab.go("audit")
    tab.rows.filter(has_text="Run pending").locator("summary").click()
    tab.shows('"kind": "run_pending"')
    assert_is_all_text(tab)


def test_instructions_load_nothing_and_link_only_to_web_pages_whose_host_is_shown(tab, tenant):
    body = [
        f"<script>alert(1)</script>\n\n{MARKUP} a{HIDDEN}b",
        "![pixel](https://tracker.invalid/pixel.png) [run](javascript:alert(1)) [inside](#/inbox)",
        "[https://bank.example.com](https://bank.example.com@thief.invalid/)",
        f"{'>' * 200} deep",
    ]
    tenant.lead.upload(skill("sly", description=f"'{MARKUP} \u202e'", body="\n\n".join(body), files={"a.svg": SVG}))
    tab.sign_in(tenant.lead, "skills")
    tab.shows(MARKUP)
    assert_is_all_text(tab)
    tab.rows.get_by_role("link").click()

    tab.shows("<script>alert(1)</script>", "(thief.invalid)", "deep", r"\u{202e}")
    links = tab.page.locator(".prose a").evaluate_all("(links) => links.map((link) => `${link.protocol} ${link.rel}`)")
    assert set(links) == {"https: noopener noreferrer"}
    assert tab.page.locator("blockquote").count() < 30
    assert_is_all_text(tab)
    tab.choose_tab("Files")
    expect(tab.file("a.svg")).to_contain_text(SVG)
    assert_is_all_text(tab)


def test_a_runs_output_and_files_stay_text_whatever_their_names(tab, tenant):
    tenant.granted("sly", 'printf %s "$1"; for name in a.svg a.html a.png "$3"; do echo "$2" >"$name"; done\n')
    tab.sign_in(tenant.bot, f"runs/{tenant.bot.run('sly', HIDDEN + MARKUP, SVG, NAME)['run_id']}")

    expect(tab.page.get_by_role("log")).to_have_text(ESCAPED + MARKUP)
    for name in ["a.svg", "a.html", "a.png", NAME_SHOWN]:
        expect(tab.file(name).locator(".line")).to_have_text(SVG)
    assert_is_all_text(tab)


def test_a_huge_script_is_shown_in_pieces_and_says_how_much_is_left(tab, tenant):
    tenant.lead.upload(skill("huge", "#\n" * 20001, {"wide.txt": "w" * 100000}))
    tenant.lead.ask("huge")
    tab.sign_in(tenant.lead)
    script = tab.file("scripts/main.sh")
    expect(script).to_contain_text("Not shown yet: 19,501 more lines")
    script.get_by_role("button", name="Show more").click()
    expect(script.locator(".line")).to_have_count(1000)
    expect(tab.file("wide.txt")).to_contain_text("Not shown yet: 1 more line")


def test_of_a_flood_of_output_only_the_end_stays_and_the_page_says_so(tab, tenant):
    tenant.granted("flood", "seq 300000; sleep 1000\n")
    run = tenant.bot.run("flood", wait_seconds=0, timeout_seconds=1000)["run_id"]
    tab.sign_in(tenant.bot, "runs")
    tab.rows.get_by_role("link").click()
    log = tab.page.get_by_role("log")
    expect(log).to_contain_text("300000")
    expect(tab.main).to_contain_text(re.compile("of output are left out here|Earlier output"), use_inner_text=True)
    assert len(log.text_content()) <= 300000
    tenant.bot.send("DELETE", f"v1/runs/{run}")
