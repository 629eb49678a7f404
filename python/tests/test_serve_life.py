"""Restarts, draining, pools, and what the server does between requests."""

import socket
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import pytest

from serving import ok
from support import wait_until

GATED = "echo x >> runs; touch started; until test -e go; do sleep 0.02; done; echo done"


def test_a_killed_server_loses_no_sandbox_job_or_transcript(server, api):
    api.exec("echo before")
    with ThreadPoolExecutor() as pool:
        call = pool.submit(api.exec, GATED, key="k")
        api.await_file("started")
        server.stop(kill=True)
        with pytest.raises(httpx.TransportError):
            call.result()
    server.start()
    assert api.status()["generation"] == 1 and "before\n" in str(api.log()[2]["stdout"]["text"])
    api.sh("touch go")
    assert api.exec(GATED, key="k")["stdout"]["text"] == "done\n" and api.sh("cat runs") == "x"
    second = subprocess.run(
        [server.command, "serve", "--listen", "0"], capture_output=True, text=True, check=False
    )
    assert second.returncode == 125 and "another server" in second.stderr


@pytest.mark.parametrize(("drain", "outcome"), [("60", "exited"), ("0", "running")])
def test_sigterm_drains(serve, drain, outcome):
    server = serve("", "--drain", drain)
    api = server.client()
    api.up()
    follower = api.events("dev/log")
    next(follower)
    with ThreadPoolExecutor() as pool, socket.create_connection(("127.0.0.1", server.port)):
        call = pool.submit(api.exec, GATED, key="k")
        api.await_file("started")
        server.process.terminate()
        list(follower)
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", server.port))
        if outcome == "running":
            call.result()
        server.cli("exec", server.cli("ls")[0]["name"], "-c", "touch go")
        assert call.result()["outcome"] == outcome
        server.process.communicate()
    assert server.process.returncode == 0
    server.start()
    assert ok(api.tool("job", action="wait", id="k"))["stdout"]["text"] == "done\n"


def test_a_pool_hands_each_sandbox_over_once(serve, docker):
    server = serve('[pools.small]\nsize = 2\nimage = "localhost/busybox"\nsetup = "echo ready > /set-up"')
    api, spec = server.client(), {"image": "localhost/busybox", "setup": "echo ready > /set-up"}
    containers = set()
    for _ in range(3):
        wait_until(lambda: api.metric("pool_ready") == 2)
        waiting = docker("ps", "-q", "--no-trunc").split()
        assert ok(api.get("/v1/sandboxes")) == []
        status = api.up(**spec, label={"task": "7"}, ttl="1h")
        assert status["container"] in waiting and status["labels"] == {"task": "7"} and status["expires"]
        assert api.put("/v1/sandboxes/dev", json=spec | {"label": "task=7", "ttl": 3600}).status_code == 200
        assert api.sh("cat /set-up; ls; touch used") == "ready"
        containers.add(status["container"])
        docker("rm", "-f", status["container"])
        assert api.exec("test -e used && test -e /set-up")["exit_code"] == 0
        ok(api.delete("/v1/sandboxes/dev"))
    assert len(containers) == 3 and api.metric('pool_requests_total{pool="small",result="hit"}') == 3
    assert api.metric('repairs_total{action="recreated"}') == 3
    assert (
        api.metric('calls_total{tool="exec",outcome="exited"}')
        == api.metric("call_duration_seconds_count")
        == 6
    )
    wait_until(lambda: api.metric("pool_ready") == 2)
    docker("rm", "-f", *docker("ps", "-q").split())
    assert api.up(**spec, repair="safe")["state"] == "running" and api.sh("cat /set-up") == "ready"
    ok(api.delete("/v1/sandboxes/dev"))
    wait_until(lambda: api.metric("pool_ready") == 2)
    strays = set(docker("ps", "-q").split())
    server.stop(kill=True)
    server.start()
    wait_until(lambda: api.metric("pool_ready") == 2 and not strays & set(docker("ps", "-aq").split()))
    assert server.stop() == 0 and docker.belongings() == []


def test_idle_and_ttl_are_enforced_also_on_what_came_from_a_pool(serve):
    server = serve("[pools.local]\nsize = 3")
    api = server.client()
    wait_until(lambda: api.metric("pool_ready") == 3)
    api.up("busy", idle=1)
    api.exec("sleep 1000 &", "busy")
    api.up("dev", idle=1)
    api.up("brief", ttl=1)
    wait_until(lambda: api.status()["state"] == "stopped" and api.metric("sandboxes") == 2)
    assert api.status("busy")["state"] == "running" and api.log("brief")[-1]["event"] == "removed"
    assert "idle" in api.exec("true")["repairs"][0]["cause"]


def test_a_pooled_sandbox_wakes_from_idle_under_safe_repair(serve):
    api = serve("[pools.local]\nsize = 1").client()
    wait_until(lambda: api.metric("pool_ready") == 1)
    api.up(idle=1, repair="safe")
    assert api.metric('pool_requests_total{pool="local",result="hit"}') == 1
    wait_until(lambda: api.status()["state"] == "stopped")
    assert api.sh("echo awake") == "awake"


def test_a_finished_job_reaches_the_journal_with_nobody_asking(server, api):
    api.exec(GATED, detach=True, id="j")
    api.sh("touch go")
    query = "SELECT 1 FROM entries WHERE call = 'j' AND kind = 'result'"
    with closing(sqlite3.connect(server.home / "journal.db")) as journal:
        wait_until(lambda: journal.execute(query).fetchall())


def test_a_repeated_put_disturbs_nothing(serve):
    api = serve("allow.forward = true").client()
    api.up()
    port = ok(api.tool("forward", port=80))["local_port"]
    api.up()
    socket.create_connection(("127.0.0.1", port)).close()


def test_a_drain_gives_an_mcp_call_its_job(serve):
    server = serve("", "--drain", "0")
    api = server.client()
    api.up()
    call = {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "tools/call",
        "params": {"name": "exec", "arguments": {"command": GATED}},
    }
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(
            api.post, "/mcp?sandbox=dev", json=call, headers={"Accept": "application/json, text/event-stream"}
        )
        api.await_file("started")
        assert server.stop() == 0
        assert ok(answer.result())["result"]["_meta"]["cofferdam/result"]["outcome"] == "running"
