"""The console's list of sandboxes."""

from playwright.sync_api import expect

from browsing import confirm, link, picture, press, sign_in
from serving import ok


def names(page):
    return page.locator("tbody a[data-key=name]")


def test_an_evaluation_is_searched_stopped_and_removed(page, server):
    api, made = server.client(), [f"eval-swebench-{number}" for number in range(95, 107)]
    for index, name in enumerate(made):
        api.up(name, label={"model": ["small", "large"][index % 2], "run": "7"})
    api.exec("echo last words; exit 3", made[0])
    api.exec("false", made[5])
    ok(api.delete(f"/v1/sandboxes/{made[0]}"))
    server.tenant("other").up("theirs")
    sign_in(page, server)
    expect(names(page)).to_have_text(made[1:])
    assert names(page).evaluate_all(
        "all => all.every(it => it.parentNode.scrollWidth <= it.parentNode.clientWidth)"
    )
    picture(page, "fleet")

    press(page, link(page, "model=small").first)
    expect(names(page)).to_have_text(made[2::2])
    page.get_by_role("searchbox").fill("bench-10 model=large")
    page.wait_for_url("**/*bench-10*")
    page.reload()
    expect(names(page)).to_have_text(made[5::2])
    press(page, page.get_by_label("Select all that match"), "Space")
    press(page, page.get_by_role("button", name="Stop"))
    expect(page.get_by_role("dialog").get_by_role("listitem")).to_have_text(made[5::2])
    page.keyboard.press("Escape")
    assert api.status(made[5])["state"] == "running"
    press(page, page.get_by_role("button", name="Stop"))
    confirm(page, "Stop")
    assert [name for name in made[1:] if api.status(name)["state"] == "stopped"] == made[5::2]

    # A search is applied after a pause, and would close a dialog.
    page.get_by_role("searchbox").fill("")
    expect(names(page)).to_have_text(made[1:])
    page.get_by_label("State").select_option("With failures")
    expect(names(page)).to_have_text([made[5]])
    press(page, page.get_by_role("button", name="Remove"))
    confirm(page, "Remove")
    assert len(ok(api.get("/v1/sandboxes"))) == len(made) - 2
    press(page, page.get_by_label("Show removed"), "Space")
    expect(names(page)).to_have_text([made[0], made[5]])
    press(page, link(page, made[0]))
    expect(page.get_by_role("log")).to_contain_text("last words [exit 3]")


def test_no_row_moves_under_the_pointer(page, server):
    api = server.client()
    api.up("b")
    api.up("c")
    sign_in(page, server)
    page.get_by_label("Select c").hover()
    api.up("a")
    ok(api.delete("/v1/sandboxes/b"))
    expect(page.locator("tbody .state")).to_have_text(["removed", "running", "running"])
    expect(names(page)).to_have_text(["b", "c", "a"])
    page.mouse.move(0, 0)
    expect(names(page)).to_have_text(["a", "c"])


def test_a_group_stands_and_goes_together(page, compose, server):
    api, service = server.client(), {"image": "localhost/busybox"}
    api.up("shop", compose={"services": {"main": service, "db": service}})
    api.up("shop-2")
    sign_in(page, server)
    expect(names(page)).to_have_text(["shop", "shop.db", "shop-2"])
    page.get_by_label("Select shop.db").check()
    page.get_by_role("button", name="Remove").click()
    expect(page.get_by_role("dialog")).to_contain_text("every member of a group")
    confirm(page, "Remove")
    expect(names(page)).to_have_text(["shop-2"])


def test_a_confirmation_is_not_for_a_later_sandbox_of_that_name(page, server, api):
    sign_in(page, server)
    link(page, "dev").click()
    page.get_by_role("button", name="Remove").click()
    ok(api.delete("/v1/sandboxes/dev"))
    api.up()
    page.get_by_role("dialog").get_by_role("button", name="Remove").click()
    expect(page.get_by_role("dialog")).to_contain_text("now another sandbox")
    assert api.status()["state"] == "running"
    page.go_back()
    expect(page.get_by_role("dialog")).to_be_hidden()
