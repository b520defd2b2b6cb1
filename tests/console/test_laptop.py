"""`skillcell console`, beside commands in other processes."""

import json
import subprocess

from playwright.sync_api import expect
from program import PATIENCE_SECONDS, skill

LISTENER = "import socket, time\nserver = socket.create_server(('127.0.0.1', 0))\nprint(flush=True)\ntime.sleep(1000)\n"


def test_a_commands_request_is_approved_and_its_run_is_followed_and_cancelled(tab, laptop):
    laptop.add("slow", skill("slow", "echo made >made.txt; echo begun; sleep 1000\n"))
    tab.open(laptop.url)
    tab.shows("You are all caught up")
    assert laptop.skillcell("run", "slow", "scripts/main.sh")["status"] == "approval_required"
    tab.page.get_by_role("list", name="Pending requests").get_by_role("link").click()
    tab.shows(f"write {laptop.project}")
    tab.click("Always allow…")
    expect(tab.dialog.get_by_role("radio")).to_have_count(0)
    tab.confirm("Always allow")

    command = laptop.start("run", "--timeout", "1000", "slow", "scripts/main.sh", stderr=subprocess.DEVNULL)
    try:
        tab.go("runs")
        tab.rows.filter(has_text="Running").get_by_role("link").click()
        expect(tab.page.get_by_role("log")).to_have_text("begun")
        tab.click("Cancel…")
        tab.confirm("Cancel the run")
        assert json.loads(command.communicate(timeout=PATIENCE_SECONDS)[0])["status"] == "cancelled"
    finally:
        command.kill()
    expect(tab.file("made.txt").locator(".line")).to_have_text("made")


def test_offered_ports_are_given_only_if_they_are_ticked_and_a_cell_shows_them(tab, laptop):
    def approve(ticks_offer):
        tab.go(f"inbox/{laptop.skillcell('run', 'board', 'scripts/main.sh')['request_id']}")
        tab.click("Always allow…")
        expect(tab.dialog).to_contain_text("publish its ports")
        if ticks_offer:
            tab.dialog.get_by_label("Also give these").check()
        tab.confirm("Always allow")
        return laptop.skillcell("approvals", "list")["grants"]

    def edit(version):
        script = f'read -r < <(python3 "$(dirname "$0")/listen.py") # {version}\n'
        laptop.add("board", skill("board", script, {"scripts/listen.py": LISTENER}))

    edit(1)
    laptop.skillcell("approve", "board", "--publish")
    tab.open(laptop.url)
    tab.shows("You are all caught up")
    edit(2)
    assert all(grant["publish"] for grant in approve(ticks_offer=True))
    [port] = laptop.skillcell("run", "--keep", "board", "scripts/main.sh")["ports"]
    tab.go("cells")
    expect(tab.rows.get_by_role("link")).to_have_text(port["url"])

    edit(3)
    digest = laptop.skillcell("show", "board")["digest"]
    assert {grant["publish"] for grant in approve(ticks_offer=False) if grant["digest"] == digest} == {False}


def test_every_screen_opens_with_nothing_of_a_servers(tab, laptop):
    laptop.add("greeter", skill("greeter"))
    tab.open(laptop.url)
    tab.shows("You are all caught up")
    expect(tab.button("Sign out")).to_have_count(0)
    places = {
        "skills": "Greets whoever",
        "runs": "No runs yet",
        "cells": "No cells are alive",
        "grants": "No grants yet",
        "secrets": "No secrets yet",
        "audit": "No events yet",
        "usage": "with no quota",
        "skills/greeter?tab=Changes": "It has had no grant",
    }
    for place, text in places.items():
        tab.go(place)
        tab.shows(text)
        expect(tab.button("Upload a skill")).to_have_count(0)
    expect(tab.page.get_by_role("tab")).to_have_text(["Instructions", "Files", "Needs", "Changes"])
