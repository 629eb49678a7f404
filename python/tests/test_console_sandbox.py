"""The console's page for one sandbox."""

import re
import shutil

import pytest
from playwright.sync_api import expect

from browsing import confirm, link, picture, press, sign_in
from serving import ok
from support import unavailable, wait_until

CHECK = r"""
report() { if [ "$2" = "$3" ]; then r='\033[32mok'; else r='\033[1;31mFAILED' failed=1; fi; printf "%-16s$r\033[0m\n" $1; }
report empty_cart $(sh total.sh) 0; report two_items $(sh total.sh 3 4) 7; exit ${failed:-0}
"""
# The ratio that WCAG defines, between a node's text and what lies behind it.
CONTRAST = """node => {
    const pen = new OffscreenCanvas(1, 1).getContext("2d");
    const light = (colours) => {
        for (pen.fillStyle of colours) pen.fillRect(0, 0, 1, 1);
        const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((it) => ((it / 255 + 0.055) / 1.055) ** 2.4);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const behind = [];
    for (let it = node; it; it = it.parentElement) behind.unshift(getComputedStyle(it).backgroundColor);
    const pair = [light(behind), light([getComputedStyle(node).color])];
    return Math.max(...pair) / Math.min(...pair);
}"""


def running(api):
    return [job["id"] for job in ok(api.get("/v1/sandboxes/dev/jobs"))["jobs"] if job["processes"]]


def test_watching_an_agent_work(page, docker, server):
    api = server.client()
    container = api.up(image="localhost/busybox", track=True, label={"task": "fix-totals"})["container"]
    ok(api.tool("write_file", path="test.sh", content=CHECK))
    ok(api.tool("write_file", path="total.sh", content="t=0\nfor n; do t=$((t - n)); done\necho $t\n"))
    sign_in(page, server, "dev")
    api.exec("sh test.sh", message="See what fails")
    log = page.get_by_role("log")
    expect(log.get_by_text("FAILED")).to_have_css("color", "rgb(189, 36, 48)")
    docker("pause", container)
    ok(api.tool("edit_file", path="total.sh", old="t - n", new="t + n", message="The sign is wrong"))
    docker("rm", "-f", container)
    repairs = page.get_by_label("Repairs", exact=True)
    expect(repairs).to_contain_text("It is broken now: gone")
    api.exec("sh test.sh")
    losses = ["Lost: processes, files outside workspace", "Lost: nothing"]
    expect(repairs.get_by_role("listitem")).to_contain_text(losses)
    expect(repairs.get_by_role("listitem").first).to_contain_text("the container was removed")
    expect(page.get_by_role("definition").filter(has_text=re.compile("^2$"))).to_be_visible()
    expect(log.locator("time").first).to_have_text(re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d"))

    edit = log.locator(".entry", has_text="The sign is wrong")
    press(page, edit.get_by_role("button", name="Details"))
    expect(edit.locator(".deleted, .added")).to_contain_text(["t - n", "t + n"])
    page.set_viewport_size({"width": 1240, "height": 860})
    picture(page, "transcript-light")
    page.get_by_role("button", name="Dark theme").click()
    picture(page, "transcript-dark")
    press(page, edit.get_by_role("button", name="Restore"))
    confirm(page, "Restore")
    assert "t - n" in api.sh("cat total.sh")


def test_snapshots_and_hosts_are_on_the_timeline(page, server):
    api = server.client()
    api.up(allow=["pypi"])
    api.sh("echo one > word")
    ok(api.post("/v1/sandboxes/dev/snapshots", json={"as": "first"}))
    api.sh("echo two > word; curl -s http://other.test")
    sign_in(page, server, "dev")
    call = page.locator(".entry", has_text="curl -s")
    call.get_by_role("button", name="Details").click()
    expect(call).to_contain_text("was refused other.test:80")
    expect(call).to_contain_text("--track")
    press(page, page.get_by_role("log").get_by_role("button", name="Fork first"))
    page.keyboard.type("dev\n")
    expect(page.get_by_role("dialog")).to_contain_text("exists")
    page.get_by_role("dialog").get_by_label("Name").fill("again")
    confirm(page, "Fork")
    expect(page.get_by_role("heading", name="again")).to_be_visible()
    assert (api.sh("cat word", "again"), api.sh("cat word")) == ("one", "two")
    page.go_back()
    link(page, "Snapshots").click()
    page.get_by_role("button", name="Restore first").click()
    picture(page, "snapshots")
    confirm(page, "Restore")
    assert api.sh("cat word") == "one"


def test_a_long_transcript_is_scrolled_searched_and_linked(page, server, api):
    api.exec("echo $((6 * 7))nd try; exit 3")
    ok(api.post("/v1/sandboxes/dev/stop"))
    for number in range(510):
        ok(api.post("/v1/sandboxes/dev/exec", json={"command": f"echo step {number}."}))
    sign_in(page, server, "dev")
    log = page.get_by_role("log")
    expect(log.get_by_text("$ echo step 509.")).to_be_in_viewport()
    expect(page.get_by_label("Repairs", exact=True).get_by_role("listitem")).to_have_count(1)
    log.focus()
    wait_until(lambda: page.keyboard.press("Home") or log.get_by_text("42nd try").count())
    assert log.locator(".entry").count() <= 400
    page.get_by_role("button", name="Latest").click()
    expect(log.get_by_text("$ echo step 509.")).to_be_in_viewport()

    press(page, link(page, "1 failure"))
    expect(log.locator(".entry")).to_have_text([re.compile("42nd try")])
    page.get_by_label("Show", exact=True).select_option("Everything")
    page.get_by_role("searchbox").fill("STEP 250.")
    expect(log.locator(".entry")).to_have_text([re.compile("step 250")])
    log.locator("time").click()
    page.reload()
    expect(log.locator(".chosen")).to_contain_text("step 250.")
    expect(log.locator(".chosen")).to_be_in_viewport()
    expect(log).to_contain_text("step 251.")


def test_every_running_command_has_live_output(page, server, api):
    sign_in(page, server, "dev")
    api.exec(
        "echo compiling; until test -e go; do sleep 0.05; done; echo link$((1 + 1)); sleep 1000", detach=True
    )
    for number in range(7):
        api.exec(f"echo job$((0 + {number})); sleep 1000", detach=True)
    expect(page.get_by_role("log")).to_contain_text("job6")
    api.sh("touch go")
    expect(page.get_by_role("log")).to_contain_text("link2")


def test_kill_ends_the_job_that_was_pointed_at(page, server, api):
    for number in [1, 2, 3]:
        api.exec(f"sleep 100{number}", detach=True, id=f"job{number}")
    sign_in(page, server, "dev/jobs")
    page.get_by_role("button", name="Kill sleep 1001").dblclick(delay=150)
    wait_until(lambda: "job1" not in running(api))
    target = page.get_by_role("button", name="Kill sleep 1002")
    target.hover()
    api.exec("printf 'Deploy to %s? ' staging; read answer", tty=True, id="asking")
    expect(page.get_by_label("The chosen job")).to_contain_text("Deploy to staging?")
    picture(page, "jobs")
    page.mouse.down()
    page.mouse.up()
    wait_until(lambda: "job2" not in running(api))
    assert sorted(running(api)) == ["asking", "job3"]
    press(page, page.get_by_role("button", name="Kill printf"))
    wait_until(lambda: running(api) == ["job3"])


def test_files_keep_their_place_and_all_can_be_opened(page, server, api):
    api.sh(r"""mkdir many; cd many; seq -w 1100 | xargs touch; echo last > 1100
        mkdir "$(printf 'z\377')"; cd z*; echo one > "$(printf '\376')"; echo two > "$(printf '\375')"; echo three > %FD""")
    sign_in(page, server, "dev/files")
    text = page.locator("pre.terminal")
    link(page, "many/").click()
    link(page, "Next").click()
    picture(page, "files")
    link(page, "1100").click()
    page.reload()
    expect(text).to_have_text("last")
    page.go_back()
    link(page, "z%FF/").click()
    for index, content in enumerate(["three", "two", "one"]):
        page.locator("td a").nth(index).click()
        expect(text).to_have_text(content)
        page.go_back()
    link(page, "many").click()
    page.get_by_role("searchbox").fill("109")
    expect(page.locator("td a")).to_have_count(11)


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_text_of_any_colour_can_be_read(page, server, api, theme):
    page.emulate_media(color_scheme=theme)
    colours = [
        "30",
        "37",
        "97",
        "93",
        "38;5;231",
        "38;5;16",
        "38;2;255;255;255",
        "47",
        "40",
        "37;47",
        "48;5;226",
    ]
    api.sh("printf '" + "".join(f"\\033[{colour}m\\127ord\\033[0m " for colour in colours) + "'")
    sign_in(page, server, "dev")
    words = page.get_by_text(re.compile("^Word$"))
    expect(words).to_have_count(len(colours))
    contrasts = dict(zip(colours, [word.evaluate(CONTRAST) for word in words.all()], strict=True))
    assert min(contrasts.values()) >= 3, contrasts


def test_a_display_that_starts_later_is_shown_live(page, server, api):
    if not shutil.which("Xvfb"):
        unavailable("Xvfb is not on PATH: run scripts/install-test-tools")
    with page.expect_response("**/platform*"):
        sign_in(page, server, "dev")
    expect(link(page, "Desktop")).to_be_hidden()
    api.exec("Xvfb :7 -screen 0 640x400x24 -noreset", detach=True)
    link(page, "Desktop").click()
    expect(page.get_by_alt_text("The screen of dev")).to_have_js_property("naturalWidth", 640)
    with page.expect_response("**/screenshot") as again:
        pass
    assert again.value.ok
    assert "screenshot" not in str(api.log())
