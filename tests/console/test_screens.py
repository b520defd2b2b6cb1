"""Skills, runs, cells, grants, secrets, the audit trail and usage, on a server."""

import base64

from playwright.sync_api import expect
from program import Tenant, archive, skill

# One pixel.
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


def test_skills_are_searched_and_each_has_instructions_files_and_needs(tab, tenant):
    body = (
        "# Forecast\n\n3. Ask **first**\n\n| City |\n|---|\n| Oslo |\n\nSee [the guide](https://docs.example.com/a).\n"
    )
    fields = "metadata: {requires: {hosts: [api.example.com], env: [WEATHER_KEY]}}\n"
    tenant.lead.upload(skill("weather", description="Tells of rain.", fields=fields, body=body))
    tenant.lead.upload(skill("greeter"))
    tab.sign_in(tenant.bot)
    expect(tab.rows).to_have_count(2)
    tab.page.get_by_label("Search").fill("rain")
    expect(tab.rows).to_have_count(1)
    tab.rows.get_by_role("link", name="weather").click()

    expect(tab.page.get_by_role("heading", level=2)).to_have_text("Forecast")
    expect(tab.page.locator("ol[start='3'] strong")).to_have_text("first")
    expect(tab.page.get_by_role("cell")).to_have_text("Oslo")
    tab.shows("the guide (docs.example.com)")
    tab.page.get_by_role("tab", name="Instructions").press("ArrowRight")
    expect(tab.file("scripts/main.sh")).to_contain_text('echo "hello $1"')
    tab.choose_tab("Needs")
    tab.shows("api.example.com", "WEATHER_KEY is missing")


def test_a_skill_is_uploaded_compared_put_back_and_deleted(tab, tenant):
    def upload(content):
        tab.dialog.get_by_label("Archive").set_input_files({"name": "a.zip", "mimeType": "", "buffer": content})
        tab.dialog.get_by_role("button", name="Upload").click()

    tenant.granted("greeter", "echo one\n")
    tab.sign_in(tenant.lead, "skills")
    tab.click("Upload a skill")
    upload(b"not an archive")
    expect(tab.dialog.get_by_role("alert")).to_be_visible()
    upload(archive(skill("greeter", "echo two\n")))
    for name in ["Changes", "Versions"]:
        tab.choose_tab(name)
        expect(tab.page.locator(".line.removed, .line.added")).to_have_text(["echo one", "echo two"])

    tab.rows.get_by_role("button").click()
    tab.confirm("Use this version")
    expect(tab.page.locator(".line.removed, .line.added")).to_have_text(["echo two", "echo one"])
    assert tenant.lead.run("greeter")["stdout"] == "one\n"
    tab.click("Delete the skill…")
    tab.confirm("Delete")
    tab.shows("No skills yet")


def test_runs_are_filtered_and_only_their_user_reads_their_output(tab, tenant):
    tenant.granted("greeter")
    tab.sign_in(tenant.lead, "runs")
    tab.shows("No runs yet")
    tenant.bot.run("greeter", "private")
    tenant.lead.run("greeter", command="exit 3")
    expect(tab.rows).to_have_count(2)
    tab.page.get_by_label("Status").select_option(label="Failed")
    expect(tab.rows.get_by_role("link")).to_contain_text(["exit 3"])
    expect(tab.rows).to_have_count(1)
    tab.page.get_by_label("User", exact=True).fill("support-bot")
    tab.shows("No run matches")
    tab.page.get_by_label("Status").select_option(label="Any")
    tab.rows.get_by_role("link", name="private").click()

    tab.shows("Succeeded", "Only the user who ran it can read its output")
    expect(tab.main).not_to_contain_text("hello private")
    tab.page.go_back()
    expect(tab.page.get_by_label("User", exact=True)).to_have_value("support-bot")


def test_output_is_live_and_a_run_can_be_cancelled(tab, tenant):
    tenant.granted("slow", "echo begun; until [ -e go ]; do sleep 0.1; done; echo further >&2; sleep 1000\n")
    session = tenant.bot.send("POST", "v1/sessions", {})["session_id"]
    run = tenant.bot.run("slow", wait_seconds=0, timeout_seconds=1000, session_id=session)["run_id"]
    tab.sign_in(tenant.bot, "runs")
    tab.rows.filter(has_text="Running").get_by_role("link").click()
    expect(tab.page.get_by_role("log")).to_have_text("begun")
    tenant.bot.send("PUT", f"v1/sessions/{session}/files/go", b"now")
    expect(tab.page.get_by_role("log").locator(".stderr")).to_have_text("further")
    tab.click("Cancel…")
    tab.confirm("Cancel the run")

    expect(tab.page.get_by_role("heading", level=1)).to_contain_text("Cancelled")
    assert tenant.bot.get(f"v1/runs/{run}")["status"] == "cancelled"


def test_the_files_of_a_run_are_previewed_by_their_content_and_downloaded(tab, tenant):
    script = f"base64 -d >picture.dat <<<{PNG}; echo words >'a #1?.txt'; seq 100000 >long.txt; head -c 9 /dev/zero >raw"
    tenant.granted("maker", script)
    tab.sign_in(tenant.bot, f"runs/{tenant.bot.run('maker')['run_id']}")

    expect(tab.file("picture.dat").get_by_role("img")).to_have_js_property("naturalWidth", 1)
    expect(tab.file("a #1?.txt").locator(".line")).to_have_text("words")
    expect(tab.file("long.txt")).to_contain_text("Only its first 256 KiB")
    expect(tab.file("raw")).to_contain_text("no preview")
    with tab.page.expect_download() as download:
        tab.click("Download picture.dat")
    assert download.value.path().read_bytes() == base64.b64decode(PNG)


def test_a_cell_is_listed_and_stopped(tab, tenant):
    tenant.granted("keeper", "sleep 1000 &\n")
    cell = tenant.bot.run("keeper", keep=True)["cell_id"]
    tab.sign_in(tenant.bot, "cells")
    tab.shows("keeper", "sleep 1000")
    tab.click(f"Stop {cell}")
    tab.confirm("Stop")
    tab.shows("No cells are alive")
    assert tenant.bot.get("v1/cells")["cells"] == []


def test_a_grant_is_given_and_revoked_for_one_user_or_for_all(tab, tenant):
    tenant.granted("greeter")
    tab.sign_in(tenant.lead, "skills/greeter")
    tab.click("Grant…")
    tab.dialog.get_by_label("Hosts").fill("a.example.com, b.example.com")
    tab.dialog.get_by_label("User").fill("ci")
    tab.confirm("Grant")
    tab.go("grants")
    expect(tab.rows.filter(has_text="For ci").locator(".chip")).to_have_text(["a.example.com", "b.example.com"])

    tab.click("Revoke greeter for ci")
    tab.confirm("Revoke")
    expect(tab.rows).to_have_count(1)
    assert [grant["user"] for grant in tenant.lead.grants()] == [None]
    tab.click("Revoke greeter")
    tab.confirm("Revoke")
    tab.shows("No grants yet")
    tenant.bot.ask("greeter")


def test_a_secret_is_set_replaced_and_removed_and_the_tenants_own_is_left_alone(tab, tenant):
    def own_hosts():
        return [secret["hosts"] for secret in tenant.bot.get("v1/secrets")["secrets"] if secret["user"]]

    tenant.lead.send("PUT", "v1/secrets/SHARED_KEY", {"value": "a made-up value"})
    tab.sign_in(tenant.bot, "secrets")
    tab.click("Set a secret")
    for label, text in [("Name", "OWN_KEY"), ("Value", "first made-up value"), ("Hosts", "api.example.com")]:
        tab.dialog.get_by_label(label).fill(text)
    tab.confirm("Save")
    tab.click("Replace OWN_KEY")
    tab.dialog.get_by_label("Value").fill("second made-up value")
    tab.confirm("Save")
    assert own_hosts() == [["api.example.com"]]
    expect(tab.rows.filter(has_text="SHARED_KEY").get_by_role("button")).to_have_count(0)

    tab.click("Remove OWN_KEY")
    tab.confirm("Remove")
    expect(tab.rows).to_have_count(1)
    assert own_hosts() == []


def test_the_audit_trail_is_paged_filtered_and_verified(tab, tenant):
    tenant.lead.upload(skill("greeter"))
    tenant.user("ci").ask("greeter", "from-ci")
    for number in range(55):
        tenant.bot.ask("greeter", str(number))
    verification = tenant.lead.get("v1/audit/verification")
    tab.sign_in(tenant.lead, "audit")
    expect(tab.rows).to_have_count(50)
    tab.click("Show more")
    expect(tab.rows).to_have_count(verification["verified"])
    tab.page.get_by_label("Event").select_option(label="Run pending")
    tab.page.get_by_label("User").fill("ci")
    expect(tab.rows).to_have_count(1)
    tab.rows.get_by_text("from-ci").click()
    tab.shows('"kind": "run_pending"')
    tab.click("Verify the trail")
    tab.shows("The trail is intact", verification["head"])


def test_usage_is_shown_against_the_quotas_and_the_cap_on_hosts(tab, server):
    user = Tenant(server, "capped").bot
    for _ in range(2):
        user.send("POST", "v1/sessions", {})
    tab.sign_in(user, "usage")
    expect(tab.page.get_by_role("listitem").filter(has_text="Sessions")).to_have_text("SessionsFull2 of 2")
    tab.shows("*.example.com")


def test_a_failed_call_is_shown_and_can_be_tried_again(tab, tenant):
    tab.page.route("**/v1/skills?*", lambda route: route.abort(), times=1)
    tab.sign_in(tenant.bot)
    expect(tab.main.get_by_role("alert")).to_contain_text("The server cannot be reached")
    tab.click("Try again")
    tab.shows("No skills yet")
    tab.go("skills/absent")
    expect(tab.main.get_by_role("alert")).to_contain_text("absent")
