"""The routes for browsing and for looking on."""

import pytest

from serving import ok, refused


def history(api, **query):
    return ok(api.get("/v1/sandboxes/dev/history", params=query))


def commands(api, **query):
    return [item.get("command", item["event"]) for item in history(api, **query)["items"]]


def test_pages_meet_from_either_end(api):
    for number in range(5):
        api.exec(f"echo {number}")
    end = history(api, limit=4)
    assert end["more"] and [item["stdout"]["text"] for item in end["items"]] == ["1\n", "2\n", "3\n", "4\n"]
    assert commands(api, before=end["items"][0]["seq"]) == ["up", "echo 0"]
    assert commands(api, after=end["items"][2]["seq"]) == ["echo 4"]
    assert commands(api, after=2**64 - 1) == commands(api, changed_since=end["last"]) == []


def test_a_call_that_ends_later_keeps_its_place(api):
    api.exec("until test -e go; do sleep 0.05; done; exit 4", detach=True, id="slow")
    before = history(api)
    api.exec("touch go")
    ok(api.post("/v1/sandboxes/dev/job/wait", json={"job": "slow"}))
    slow = history(api, changed_since=before["last"])["items"][0]
    assert (slow["seq"], slow["event"], slow["exit_code"]) == (before["items"][-1]["seq"], "result", 4)


@pytest.mark.parametrize(
    ("search", "found"),
    [("100%", 0), ("A_B", 0), ("' OR 1=1 --", 1), ("step=two", 1), ("42", 2), ("é", 2), ("%%", None)],
)
def test_a_search_is_text(api, search, found):
    made = ["echo 100% a_b", "echo 1000 axb # ' or 1=1 --", "echo $((6 * 7))é >&2"]
    for index, command in enumerate(made):
        label = {"step": "two"} if index == 1 else {}
        ok(api.post("/v1/sandboxes/dev/exec", json={"command": command, "id": "xyz"[index], "label": label}))
    assert commands(api, search=search) == ([] if found is None else [made[found]])


def test_the_overview_counts_what_the_filters_find(api):
    for command in ["true", "false", "kill -9 $$"]:
        api.exec(command)
    api.exec("sleep 1000", detach=True, id="j")
    ok(api.post("/v1/sandboxes/dev/job/kill", json={"job": "j"}))
    ok(api.post("/v1/sandboxes/dev/stop"))
    api.exec("true")
    [summary] = ok(api.get("/v1/overview"))
    assert [summary[it] for it in ["state", "calls", "failures", "repairs"]] == ["running", 5, 2, 1]
    assert commands(api, only="failures") == ["false", "kill -9 $$"]
    assert commands(api, only="repairs") == ["repair"]


def test_a_passive_call_neither_wakes_nor_changes(api):
    ok(api.post("/v1/sandboxes/dev/stop"))
    refused(api.post("/v1/sandboxes/dev/files/list", json={"passive": True}), 409, "sandbox_stopped")
    assert api.status()["state"] == "stopped"
    refused(
        api.post("/v1/sandboxes/dev/exec", json={"command": "true", "passive": True}), 400, "invalid_argument"
    )


def test_a_file_s_name_finds_the_call_that_changed_it(server):
    api = server.client()
    api.up(track=True)
    for command in ["touch Conf.txt", "true", "echo broken | tee *.txt"]:
        api.exec(command)
    api.exec("sleep 1000", timeout=0.1)
    assert commands(api, search="conf.txt") == ["touch Conf.txt", "echo broken | tee *.txt"]
    assert commands(api, search="timed out") == ["sleep 1000"]
