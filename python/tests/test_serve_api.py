"""The routes, as a tenant's program uses them."""

import base64
import hashlib
import json
import random
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from serving import ok, refused
from support import wait_until

GATED = "echo x >> runs; touch started; until test -e go; do sleep 0.02; done; echo done"


def test_a_sandbox_s_whole_life(server):
    api = server.client()
    options = {"env": {"A": "b"}, "label": {"task": "1"}, "pids_limit": 100, "image": None}
    assert [api.put("/v1/sandboxes/dev", json=options).status_code for _ in range(2)] == [201, 200]
    assert api.put("/v1/sandboxes/dev").status_code == 200
    receipt = api.exec("echo $A | tee kept; exit 3")
    assert (receipt["sandbox"], receipt["exit_code"], receipt["text"]) == ("dev", 3, "Exit 3.\nb\n")
    assert refused(api.tool("exec", command="true", cwd="nope"), 422, "cwd_not_found")["message"].endswith(
        " in dev"
    )
    assert (
        "recreate"
        in refused(api.put("/v1/sandboxes/dev", json={"env": ["A=c"]}), 409, "spec_conflict")["hint"]
    )
    assert [len(ok(api.get("/v1/sandboxes", params={"label": label}))) for label in ("task=1", "task=2")] == [
        1,
        0,
    ]
    api.up(env=["A=c"], recreate=True)
    assert ok(api.post("/v1/sandboxes/dev/stop"))["state"] == "stopped"
    assert api.sh("echo $A $(cat kept)") == "c b"
    assert ok(api.delete("/v1/sandboxes/dev")) == {"name": "dev", "removed": True}
    refused(api.get("/v1/sandboxes/dev"), 404, "sandbox_not_found")
    assert not list((server.home / "sandboxes").iterdir())
    api.up()
    assert api.sh("ls") == ""
    assert [entry["event"] for entry in api.log()][-4:] == ["removed", "up", "call", "result"]


def test_many_puts_of_one_name_make_one_sandbox(server):
    api = server.client()
    with ThreadPoolExecutor(8) as pool:
        statuses = sorted(pool.map(lambda _: api.put("/v1/sandboxes/dev").status_code, range(8)))
    assert statuses == [200] * 7 + [201] and len(server.cli("ls")) == 1
    refused(api.put("/v1/sandboxes/bad", json={"setup": "exit 1"}), 422, "setup_failed")
    assert api.metric("sandboxes") == 1


def test_a_client_that_has_gone_fetches_its_result(server, api):
    body = json.dumps({"command": GATED}).encode()
    headers = f'Idempotency-Key: "k"\r\nContent-Length: {len(body)}\r\n'
    with server.raw("POST /v1/sandboxes/dev/tools/exec", headers, body):
        api.await_file("started")
    api.sh("touch go")
    assert api.exec(GATED, key="k")["stdout"]["text"] == "done\n"
    assert ok(api.tool("job", action="wait", id="k"))["exit_code"] == 0 and api.sh("cat runs") == "x"
    refused(api.tool("exec", key="k", command="true"), 409, "id_conflict")


def test_a_key_makes_edits_and_input_happen_once(api):
    api.exec("echo a > file; cat > typed", detach=True, interactive=True, id="cat")
    api.await_file("typed")
    for _ in range(2):
        ok(api.tool("edit_file", key="edit", path="file", old="a", new="aa"))
        ok(api.tool("job", key="send", action="send", id="cat", text="b\n"))
    refused(api.tool("job", key="send", action="send", id="cat", text="c\n"), 409, "id_conflict")
    ok(api.tool("job", action="send", id="cat", eof=True))
    ok(api.tool("job", action="wait", id="cat"))
    assert api.sh("cat file typed") == "aa\nb"


def test_files_stream_in_flat_memory_and_a_cut_upload_changes_nothing(server, api):
    def peak():
        return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1])

    files, block, before = "/v1/sandboxes/dev/files", random.Random(1).randbytes(1 << 20), peak()
    assert (
        ok(api.put(files, params={"path": "a b/é"}, content=iter([block] * 128)))["size_after"] == 128 << 20
    )
    with api.stream("GET", files, params={"path": "a b/é"}) as response:
        assert sum(map(len, response.iter_bytes())) == 128 << 20
    assert peak() - before < 48 << 10
    part = api.get(files, params={"path": "a b/é", "offset": 1 << 20, "length": 1 << 20})
    assert hashlib.sha256(part.content).digest() == hashlib.sha256(block).digest()
    api.put(files, params={"path": "small"}, content=b"1\n2\n3\n")
    server.raw(f"PUT {files}?path=small", "Content-Length: 9999999\r\n", block).close()
    wait_until(
        lambda: (
            [entry["event"] for entry in api.log() if "small" in entry.get("command", "")].count("result")
            == 2
        )
    )
    assert api.get(files, params={"path": "small", "first_line": 2}).content == b"2\n3\n"
    refused(api.get(files, params={"path": "nope"}), 404, "not_found")
    refused(api.get(files, params={"path": "a b"}), 422, "is_directory")
    refused(api.get(files), 400, "invalid_argument")


def test_a_cut_write_leaves_its_key_for_the_repeat_and_a_cut_tree_says_so(server, api):
    def cut_and_repeat(route, body):
        target = f"/v1/sandboxes/dev/{route}?path=cut-{route}"
        head = f"Idempotency-Key: {route}\r\nContent-Length: {len(body)}\r\n"
        with server.raw(f"PUT {target}", head, body[: len(body) // 2]):
            wait_until(lambda: [entry for entry in api.log() if entry.get("id") == route])
        wait_until(lambda: len([entry for entry in api.log() if entry.get("id") == route]) == 2)
        return lambda: api.put(target, content=body, headers={"Idempotency-Key": route})

    content = random.Random(2).randbytes(1 << 20)
    repeat = cut_and_repeat("files", content)
    assert ok(repeat())["size_before"] is None
    assert ok(repeat())["size_before"] is None, "it was written twice"
    assert api.get("/v1/sandboxes/dev/files", params={"path": "cut-files"}).content == content

    # Whichever comes first is written whole before the cut.
    api.exec("mkdir three; for name in a b c; do cp cut-files three/$name; done")
    tree = api.get("/v1/sandboxes/dev/tree", params={"path": "three"}).content
    error = refused(cut_and_repeat("tree", tree)(), 422, "io_error")
    assert (error["ran"], error["retryable"]) == ("maybe", False)
    assert "new id" in error["hint"]


def test_a_job_s_output_resumes_with_each_byte_once(api):
    script = rf"printf 'a\303'; printf e >&2; {GATED} >/dev/null; printf '\251\377'; seq 50000; exit 4"
    api.exec(script, detach=True, id="j")
    received, last = {"stdout": b"", "stderr": b""}, None
    for headers in [{}, None]:
        for kind, event_id, data in api.events(
            "dev/jobs/j/output", headers={"Last-Event-ID": last} if headers is None else {}
        ):
            if kind in received:
                assert data["offset"] == len(received[kind])
                received[kind] += (
                    base64.b64decode(data["base64"]) if "base64" in data else data["text"].encode()
                )
                last = event_id
            if headers is not None and all(received.values()):
                assert received == {"stdout": b"a", "stderr": b"e"}
                api.sh("touch go")
                break
    assert (kind, data["exit_code"], data["text"]) == ("result", 4, "Exit 4.")
    assert received["stdout"] == b"a\xc3\xa9\xff" + "".join(f"{n}\n" for n in range(1, 50001)).encode()
    refused(api.get("/v1/sandboxes/dev/jobs/nope/output"), 404, "job_not_found")


def test_offsets_stay_true_where_the_sandbox_dropped_output(api):
    api.exec("head -c 20000000 /dev/zero | tr '\\0' a; touch started", detach=True, id="j")
    api.await_file("started")
    *chunks, _ = api.events("dev/jobs/j/output")
    assert chunks[-1][1] == "20000000,0" and sum(len(data["text"]) for *_, data in chunks) < 20_000_000


def test_exec_streams_and_its_command_outlives_the_stream(api):
    request = {
        "json": {"command": f"echo first; {GATED}", "id": "j"},
        "headers": {"Accept": "text/event-stream"},
    }
    stream = api.events("dev/tools/exec", "POST", **request)
    assert next(stream) == ("stdout", "6,0", {"offset": 0, "text": "first\n"})
    stream.close()
    api.sh("touch go")
    request["headers"]["Last-Event-ID"] = "4,0"
    *rest, (_, _, receipt) = api.events("dev/tools/exec", "POST", **request)
    assert "".join(data["text"] for *_, data in rest) == "t\ndone\n" and receipt["exit_code"] == 0


def test_the_log_is_live_and_resumes(api):
    api.exec("echo one", label={"n": "1"})
    last = api.log()[-1]["seq"]
    assert [entry["seq"] for entry in api.log(tail=1)] == [last] and len(api.log(label="n=1")) == 2
    api.exec("echo two", detach=True)
    stream = api.events("dev/log", headers={"Last-Event-ID": str(last)})
    assert next(stream)[2]["command"] == "echo two" and next(stream)[2]["stdout"]["text"] == "two\n"
    api.delete("/v1/sandboxes/dev")
    assert [data.get("event", kind) for kind, _, data in stream] == ["removed", "end"]


def test_a_connection_reaches_a_port_with_none_opened(server, api):
    api.exec("busybox nc -l -p 8000 -e cat", detach=True, id="j")
    assert ok(api.tool("job", action="wait", id="j", port=8000))["matched"]
    refused(api.tool("forward", port=8000), 403, "forbidden")
    with server.raw(
        "GET /v1/sandboxes/dev/ports/8000", "Connection: upgrade\r\nUpgrade: tcp\r\n"
    ) as connection:
        assert connection.recv(4096).startswith(b"HTTP/1.1 101")
        connection.sendall(b"hi")
        assert connection.recv(2) == b"hi"


@pytest.mark.anyio
@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_mcp_works_in_the_tenant_s_sandbox(server, mode):
    http = httpx2.AsyncClient(
        headers={"Authorization": f"Bearer {server.token}"}, trust_env=False, timeout=60
    )
    async with (
        http,
        Client(
            streamable_http_client(f"{server.url}/mcp?sandbox=dev", http_client=http), mode=mode
        ) as client,
    ):
        assert "no network" in client.instructions
        assert "forward" not in [tool.name for tool in (await client.list_tools()).tools]
        result = await client.call_tool("exec", {"command": "echo hi > a"})
        assert result.meta["cofferdam/result"]["sandbox"] == "dev"
        server.stop(kill=True)
        server.start()
        assert (await client.call_tool("read_file", {"path": "a"})).meta["cofferdam/result"][
            "content"
        ] == "hi\n"
        assert server.client().sh("cat a") == "hi"
        ok(server.client().delete("/v1/sandboxes/dev"))
        replaced = await client.call_tool("list_files")
        assert "this is a new one" in replaced.content[0].text
        assert "workspace" in replaced.meta["cofferdam/result"]["repairs"][0]["lost"]
        assert (await client.call_tool("list_files")).content[0].text == "No files."


def test_mcp_checks_host_and_origin(serve):
    api = serve('hosts = ["agents.test"]\norigins = ["https://app.test:443"]').client()
    headers = {"Accept": "application/json, text/event-stream"}

    def status(**more):
        return api.post(
            "/mcp", json={"jsonrpc": "2.0", "id": 1, "method": "ping"}, headers=headers | more
        ).status_code

    assert [status(), status(Host="agents.test"), status(Origin="https://app.test")] == [200] * 3
    assert [status(Host="other.test"), status(Origin="https://other.test"), status(Origin="null")] == [
        403
    ] * 3
