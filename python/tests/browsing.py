"""Using the console in Chromium. CONSOLE_SCREENSHOTS names a folder for pictures of it."""

import os
from pathlib import Path

from playwright.sync_api import expect

from support import wait_until

expect.set_options(timeout=30_000)


def sign_in(page, server, place="", token=None):
    page.goto(f"{server.url}/#/{place}")
    expect(page.get_by_label("Token")).to_be_focused()
    page.keyboard.type(f"{token or server.token}\n")


def press(page, target, key="Enter"):
    """Reaches it with the Tab key alone."""
    expect(target).to_be_visible()
    wait_until(
        lambda: page.keyboard.press("Tab") or target.evaluate("node => node === document.activeElement")
    )
    page.keyboard.press(key)


def link(page, name):
    return page.get_by_role("link", name=name, exact=True)


def confirm(page, verb):
    press(page, page.get_by_role("dialog").get_by_role("button", name=verb))
    expect(page.get_by_role("dialog")).to_be_hidden()


def picture(page, name):
    if folder := os.environ.get("CONSOLE_SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}.png"))
