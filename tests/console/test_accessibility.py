"""Every screen passes axe in light and in dark, and fits a phone."""

from playwright.sync_api import expect
from program import skill

PHONE, DESKTOP = {"width": 390, "height": 800}, {"width": 1280, "height": 1400}


def check(tab):
    for scheme, size in [("dark", PHONE), ("light", DESKTOP)]:
        tab.page.emulate_media(color_scheme=scheme)
        tab.page.set_viewport_size(size)
        assert (tab.violations(), tab.overflow()) == ([], []), f"{tab.page.url} in {scheme}"


def test_every_screen_passes_axe_and_fits_a_phone(tab, tenant):
    fields = "metadata: {requires: {hosts: [api.example.com]}}\n"
    body = "# Use\n\n### Steps\n\n- See [the guide](https://docs.example.com).\n\n```\ncode\n```\n"
    tenant.granted("maker", "echo out; echo error >&2; echo text >made.txt; sleep 1000 &\n")
    run = tenant.lead.run("maker", keep=True)["run_id"]
    tenant.granted("weather", "echo old\n")
    tenant.lead.upload(skill("weather", "echo new\u200b\n", fields=fields, body=body))
    tenant.lead.send("PUT", "v1/secrets/WEATHER_KEY", {"value": "a made-up value"})
    request = tenant.bot.ask("weather")
    tab.open(f"{tenant.server.origin}/console")
    tab.shows("Sign in")
    check(tab)

    tab.sign_in(tenant.lead, "usage")
    screens = {
        "skills": "weather",
        "skills/weather": "the guide",
        "skills/weather?tab=Needs": "api.example.com",
        "skills/weather?tab=Versions": "echo old",
        "runs": "Succeeded",
        f"runs/{run}": "error",
        "cells": "sleep 1000",
        "grants": "maker",
        "secrets": "WEATHER_KEY",
        "audit": "Run ended",
        "usage": "Sessions",
        f"inbox/{request}": "echo old",
    }
    for place, text in screens.items():
        tab.go(place)
        tab.shows(text)
        check(tab)
    tab.click("Always allow…")
    expect(tab.dialog).to_be_visible()
    check(tab)


def test_on_a_phone_the_list_leads_to_a_request_whose_buttons_stay_in_view(tab, tenant):
    tenant.lead.upload(skill("greeter", "echo line\n" * 200))
    tenant.bot.ask("greeter")
    tab.page.set_viewport_size(PHONE)
    tab.sign_in(tenant.lead)
    link = tab.page.get_by_role("list", name="Pending requests").get_by_role("link")
    expect(link).to_be_visible()
    assert (tab.violations(), tab.overflow()) == ([], [])
    link.click()
    expect(tab.button("Approve once")).to_be_in_viewport(ratio=1)
    tab.click("Menu")
    tab.page.get_by_role("link", name="Grants").click()
    tab.shows("No grants yet")


def test_the_theme_follows_the_system_until_it_is_switched(tab, tenant):
    light, dark = "rgb(255, 255, 255)", "rgb(17, 18, 22)"
    tab.page.emulate_media(color_scheme="dark")
    tab.sign_in(tenant.bot)
    expect(tab.page.locator("body")).to_have_css("background-color", dark)
    tab.click("Switch between light and dark")
    tab.page.reload()
    expect(tab.page.locator("body")).to_have_css("background-color", light)
