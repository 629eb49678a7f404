"""The console as a whole: signing in, outages, hostile text, and `cofferdam console`."""

import json
import re
import signal
import subprocess

import httpx
from playwright.sync_api import expect

from browsing import confirm, link, picture, press, sign_in
from cofferdam import Sandbox
from serving import ok
from support import wait_until

HOSTILE = '<img src=x onerror="window.ran=1"><script>window.ran=1</script>'


def test_signing_in_themes_and_a_server_that_goes(page, server):
    sign_in(page, server, token="wrong")
    expect(page.get_by_text("does not know that token")).to_be_visible()
    picture(page, "sign-in")
    made = server.cli("token", "new")
    page.get_by_label("Token").press_sequentially(f"{made['token']}\n")
    expect(page.get_by_text("You have no sandboxes")).to_be_visible()
    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    press(page, page.get_by_role("button", name="Dark theme"))
    assert page.evaluate(background) != light
    server.client().up()
    press(page, link(page, "dev"))
    expect(page.get_by_text("No commands yet")).to_be_visible()
    server.stop(kill=True)
    expect(page.locator("#trouble")).to_contain_text("does not answer")
    picture(page, "down")
    server.start()
    server.client().exec("echo back$((1 + 1))")
    expect(page.get_by_role("log")).to_contain_text("back2")
    assert page.get_by_role("log").inner_text().count("— up") == 1
    server.cli("token", "revoke", made["id"])
    expect(page.get_by_label("Token")).to_be_visible()
    assert page.evaluate("sessionStorage.length") == 0 and "back2" not in page.content()


def test_many_tabs_are_all_live_and_sign_in_once(page, server, api):
    sign_in(page, server, "dev")
    api.exec("echo started; sleep 1000", detach=True)
    tabs = [page.context.new_page() for _ in range(8)]
    for tab in tabs:
        tab.goto(f"{server.url}/#/dev")
    api.exec("echo seen$((1 + 1))")
    for tab in [page, *tabs]:
        expect(tab.get_by_role("log")).to_contain_text("seen2")
    page.get_by_role("button", name="Sign out").click()
    expect(tabs[-1].get_by_label("Token")).to_be_visible()


def test_a_frozen_server_is_not_taken_for_a_running_sandbox(page, server, api):
    sign_in(page, server, "dev")
    state = page.locator(".title .state")
    expect(state).to_have_text("running")
    server.process.send_signal(signal.SIGSTOP)
    try:
        expect(page.locator("#trouble")).to_contain_text("does not answer")
        expect(state).to_have_text("unknown")
    finally:
        server.process.send_signal(signal.SIGCONT)
    expect(state).to_have_text("running")
    expect(page.locator("#trouble")).to_be_empty()


def test_files_keeps_trying_through_an_outage(page, server, api):
    api.sh("mkdir src; touch src/main.rs")
    sign_in(page, server, "dev/files")
    expect(link(page, "src/")).to_be_visible()
    server.stop(kill=True)
    link(page, "src/").click()
    expect(page.locator(".panel")).to_contain_text("keeps trying")
    server.start()
    expect(link(page, "main.rs")).to_be_visible()


def test_watching_leaves_no_trace_and_lets_a_sandbox_go_idle(page, server, api):
    api.sh("touch a")
    sign_in(page, server, "dev")
    expect(page.get_by_role("log")).to_contain_text("touch a")
    for view, shown in [("jobs", "No jobs"), ("files", "Changed"), ("desktop", "display")]:
        tab = page.context.new_page()
        tab.goto(f"{server.url}/#/dev/{view}")
        expect(tab.locator(".content")).to_contain_text(shown)
    ok(api.patch("/v1/sandboxes/dev", json={"idle": 4}))
    expect(page.locator(".title .state")).to_have_text("stopped")
    expect(tab.get_by_text("dev is not running")).to_be_visible()
    assert [entry["command"] for entry in api.log() if entry["event"] == "call"] == ["touch a"]
    page.get_by_role("button", name="Start").click()
    confirm(page, "Start")
    assert "idle" in next(entry for entry in api.log() if entry["event"] == "repair")["cause"]


def test_nothing_from_a_sandbox_runs_as_script(page, server):
    api, name = server.client(), "<img src=x onerror=window.ran=1>.html"
    api.up(track=True, label={"task": HOSTILE})
    ok(api.tool("write_file", path=f"site/{name}", content=HOSTILE))
    api.exec(
        f"cat site/*; printf '\\033]8;;javascript:window.ran=1\\007link\\033[38;2;0;url(x)m' # {HOSTILE}",
        message=HOSTILE,
    )
    api.exec("cat site/*; sleep 1000", detach=True, id=HOSTILE)
    api.sh("mkdir bare; mkfifo pipe # \u202eevil")
    sign_in(page, server)
    expect(link(page, f"task={HOSTILE}")).to_be_visible()
    link(page, "dev").click()
    expect(page.get_by_role("log")).to_contain_text(f"{HOSTILE}link")
    expect(page.get_by_role("log")).to_contain_text("\\u{202e}evil")
    page.get_by_role("button", name="Details").first.click()
    expect(page.locator(".diff")).to_contain_text(f"+{HOSTILE}")
    assert page.locator("main img, main script, main a[href^=java]").count() == 0
    link(page, "Jobs").click()
    expect(page.get_by_label("The chosen job")).to_contain_text(f"Output of {HOSTILE}{HOSTILE}")
    link(page, "Files").click()
    for entry, shown in [("bare/", "This folder is empty"), ("pipe", "Use a command for it")]:
        press(page, link(page, entry))
        expect(page.get_by_text(shown)).to_be_visible()
        link(page, "workspace").click()
    for entry in ["site/", name]:
        press(page, link(page, entry))
    with page.expect_download() as download:
        press(page, page.get_by_role("button", name="Download"))
    assert download.value.path().read_text() == HOSTILE and page.locator("main img, main script").count() == 0
    # The page could not parse markup even if it tried.
    assert "TrustedHTML" in page.evaluate(
        "try { document.body.innerHTML = '<b>'; '' } catch (error) { error.message }"
    )
    headers = api.get("/v1/sandboxes/dev/files", params={"path": f"site/{name}"}).headers
    assert (headers["content-type"], headers["content-disposition"]) == (
        "application/octet-stream",
        "attachment",
    )
    assert headers["x-content-type-options"] == "nosniff" and "sandbox" in headers["content-security-policy"]


def test_the_console_opens_on_one_s_own_state_folder(page, cofferdam_command, tmp_path, monkeypatch):
    opened, opener = tmp_path / "opened", tmp_path / "xdg-open"
    opener.write_text(f'#!/bin/sh\necho "$1" > {opened}.part; mv {opened}.part {opened}\n')
    opener.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    with (
        Sandbox.create(name="mine", track=True) as box,
        subprocess.Popen([cofferdam_command, "console"], stdout=subprocess.PIPE, text=True) as console,
    ):
        try:
            printed = console.stdout.readline()
            url, token = re.search(r"(http://127\.0\.0\.1:\d+)/#token=(\w+)", printed).groups()
            wait_until(opened.exists)
            ticket_link = opened.read_text().strip()
            assert token not in ticket_link
            page.goto(ticket_link)
            failing = box.start("until test -e /tmp/go; do sleep 0.05; done; exit 9")
            box.write_file("/tmp/go", "")
            expect(page.locator("[data-key=failures]")).to_have_text("1")
            assert failing.wait().returncode == 9
            link(page, "mine").click()
            box.exec("echo from-python$((1 + 1)) | tee made")
            expect(page.get_by_role("log")).to_contain_text("from-python2")
            page.get_by_role("button", name="Details").last.click()
            page.get_by_role("button", name="Fork the moment before").click()
            confirm(page, "Fork")
            assert Sandbox.open("mine-fork").exec("ls").stdout.text == ""

            with httpx.Client(base_url=url, trust_env=False) as stranger:
                assert stranger.post("/console/ticket", content=ticket_link.split("=")[1]).status_code == 401
                assert stranger.get("/v1/overview").status_code == 401
                stranger.headers["Authorization"] = f"Bearer {token}"
                assert not stranger.post("/v1/sandboxes/mine/exec", json={"command": "touch ran"}).is_success
                assert not stranger.put("/v1/sandboxes/new", content=json.dumps({"setup": "true"})).is_success
        finally:
            console.send_signal(signal.SIGINT)
        console.wait()
        assert box.exec("ls").stdout.text == "made\n"
