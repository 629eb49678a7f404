"""The console, in Chromium. CONSOLE_SCREENSHOTS names a folder for pictures of it."""

import os
import shutil
from pathlib import Path

from playwright.sync_api import expect

from serving import ok
from support import unavailable, wait_until

HOSTILE = '<img src=x onerror="window.ran=1"><script>window.ran=1</script>'
expect.set_options(timeout=30_000)


def sign_in(page, server, token=None):
    page.goto(server.url)
    expect(page.get_by_label("Token")).to_be_focused()
    page.keyboard.type(f"{token or server.token}\n")


def press(page, target):
    """Reaches it with the Tab key alone."""
    expect(target).to_be_visible()
    wait_until(
        lambda: page.keyboard.press("Tab") or target.evaluate("node => node === document.activeElement")
    )
    page.keyboard.press("Enter")


def picture(page, name):
    if folder := os.environ.get("CONSOLE_SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}.png"))


def test_signing_in_themes_and_a_server_that_goes(page, server):
    sign_in(page, server, "wrong")
    expect(page.get_by_text("does not know that token")).to_be_visible()
    picture(page, "sign-in")
    made = server.cli("token", "new")
    sign_in(page, server, made["token"])
    expect(page.get_by_text("You have no sandboxes")).to_be_visible()
    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    press(page, page.get_by_role("button", name="Dark theme"))
    assert page.evaluate(background) != light
    picture(page, "empty")
    server.client().up()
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


def test_watching_an_agent_work(page, docker, server):
    api = server.client()
    api.up("scratch")
    api.up("reviewer", image="localhost/busybox")
    ok(api.post("/v1/sandboxes/reviewer/stop"))
    container = api.up(image="localhost/busybox", label={"task": "fix-totals"})["container"]
    check = r"""
        report() { if [ "$2" = "$3" ]; then r='\033[32mok'; else r='\033[1;31mFAILED' failed=1; fi; printf "%-16s$r\033[0m\n" $1; }
        report empty_cart $(sh total.sh) 0; report two_items $(sh total.sh 3 4) 7; exit ${failed:-0}
    """
    ok(api.tool("write_file", path="test.sh", content=check))
    ok(api.tool("write_file", path="total.sh", content="t=0; for n; do t=$((t - n)); done; echo $t\n"))
    sign_in(page, server)
    api.exec("sh test.sh", message="See what fails")
    log = page.get_by_role("log")
    expect(log.get_by_text("FAILED")).to_have_css("color", "rgb(189, 36, 48)")
    docker("pause", container)
    ok(api.tool("edit_file", path="total.sh", old="t - n", new="t + n", message="The sign is wrong"))
    docker("rm", "-f", container)
    api.exec("sh test.sh")
    repairs = page.get_by_label("Repairs").get_by_role("listitem")
    expect(repairs).to_contain_text(["Lost: processes, files outside workspace", "Lost: nothing"])
    expect(repairs.first).to_contain_text("the container was removed")
    api.exec("echo serving on $((8000 + 80)); httpd -f -p 8080", detach=True)
    expect(log).to_contain_text("serving on 8080")
    expect(page.locator("#sandboxes").get_by_role("link")).to_contain_text(["running", "stopped", "running"])
    expect(page.get_by_role("definition").filter(has_text="2")).to_be_visible()
    picture(page, "transcript-light")
    page.get_by_role("button", name="Dark theme").click()
    picture(page, "transcript-dark")

    job = api.exec("printf 'Deploy to %s? ' staging; read answer", tty=True)["id"]
    press(page, page.get_by_role("link", name="Jobs"))
    expect(page.get_by_label("The chosen job")).to_contain_text("Deploy to staging?")
    picture(page, "jobs")
    press(page, page.get_by_role("button", name="Kill printf"))
    assert ok(api.tool("job", action="wait", id=job, **{"for": "never"}))["outcome"] == "cancelled"
    press(page, page.get_by_role("link", name="reviewer"))
    press(page, page.get_by_role("link", name="Files"))
    expect(page.get_by_text("reviewer is not running")).to_be_visible()
    assert api.status("reviewer")["state"] == "stopped"


def test_nothing_from_a_sandbox_runs_as_script(page, server, api):
    name = "<img src=x onerror=window.ran=1>.html"
    ok(api.tool("write_file", path=f"site/{name}", content=HOSTILE))
    api.exec(
        f"cat site/*; printf '\\033]8;;javascript:window.ran=1\\007link\\033[38;2;0;url(x)m' # {HOSTILE}",
        message=HOSTILE,
    )
    api.exec("cat site/*; sleep 1000", detach=True, id=HOSTILE)
    api.sh("mkdir bare; mkfifo pipe")
    sign_in(page, server)
    expect(page.get_by_role("log")).to_contain_text(f"{HOSTILE}link")
    page.get_by_role("link", name="Jobs").click()
    expect(page.get_by_label("The chosen job")).to_contain_text(f"Output of {HOSTILE}{HOSTILE}")
    page.get_by_role("link", name="Files").click()
    for entry, shown in [("bare/", "This folder is empty"), ("pipe", "Use a command for it")]:
        press(page, page.get_by_role("button", name=entry))
        expect(page.get_by_text(shown)).to_be_visible()
        page.get_by_role("button", name="workspace").click()
    expect(page.get_by_role("button", name="site/")).to_be_visible()
    picture(page, "files")
    for entry in ["site/", name]:
        press(page, page.get_by_role("button", name=entry))
    with page.expect_download() as download:
        press(page, page.get_by_role("button", name="Download"))
    assert (
        download.value.path().read_text() == HOSTILE
        and page.locator("main img, main script, main a[href^=java]").count() == 0
    )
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


def test_a_desktop_is_shown_live_and_unrecorded(page, server):
    if not shutil.which("Xvfb"):
        unavailable("Xvfb is not on PATH: run scripts/install-test-tools")
    api = server.client()
    api.up(service="Xvfb :7 -screen 0 640x400x24 -noreset", ready="test -S /tmp/.X11-unix/X7")
    sign_in(page, server)
    page.get_by_role("link", name="Desktop").click()
    expect(page.get_by_alt_text("The screen of dev")).to_have_js_property("naturalWidth", 640)
    wait_until(lambda: page.title() and api.metric('calls_total{tool="screenshot",outcome="ok"}') > 1)
    picture(page, "desktop")
    assert "screenshot" not in str(api.log())
