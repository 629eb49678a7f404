"""Limits, slow clients, and whatever schemathesis can think of."""

import gzip
import io
import os
import socket
import subprocess
import sys
import tarfile
from contextlib import ExitStack

from serving import ok, refused
from support import wait_until

EXEC = "/v1/sandboxes/dev/tools/exec"


def test_bad_bodies_are_refused_with_the_cause(server, api):
    for body in [
        b"{",
        b"[]",
        b"\xff",
        b"[" * 10_000,
        b'{"a":' * 200 + b"1" + b"}" * 200,
        b'{"env": 18446744073709551615}',
    ]:
        refused(api.post(EXEC, content=body), 400, "invalid_argument")
        refused(api.put("/v1/sandboxes/new", content=body), 400, "invalid_argument")
    assert ok(api.post(EXEC, content='\ufeff{"command": "true"}\r\n'))["exit_code"] == 0
    with server.raw(f"POST {EXEC}", "Content-Length: 40000000\r\n") as connection:
        assert connection.recv(4096).startswith(b"HTTP/1.1 413")
    refused(api.post(EXEC, content=iter([b" " * (1 << 20)] * 48)), 413, "limit_exceeded")
    refused(api.tool("exec", argv=[0] * 100_001), 422, "limit_exceeded")
    assert api.exec("wc -c", input='",' * 100_001)["stdout"]["text"] == "200002\n"
    refused(api.tool("exec", command="true", max_output="1g"), 422, "limit_exceeded")
    refused(api.tool("exce"), 404, "invalid_argument")
    refused(api.put("/v1/sandboxes/..%2Fx"), 400, "invalid_argument")
    refused(api.post("/v1/sandboxes/dev"), 405, "invalid_argument")
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        member = tarfile.TarInfo("a/b")
        member.size = 4_000
        tar.addfile(member, io.BytesIO(bytes(4_000)))
    tree = {"url": "/v1/sandboxes/dev/tree", "params": {"path": "k"}, "headers": {"Idempotency-Key": "tree"}}
    for body in [b"", b"no tree" * 9, gzip.compress(os.urandom(2_000)), packed.getvalue()[:2_000]]:
        answer = api.put(**tree, content=body)
        refused(answer, 400, "invalid_argument")
        assert answer.json()["error"]["ran"] == "no"
        assert api.exec("test -e k")["exit_code"] == 1
    assert api.put(**tree, content=packed.getvalue()).json()["files"] == 1


def test_each_tenant_has_its_own_limits(serve):
    server = serve(
        '[tenants.default]\ncalls = 2\nstreams = 1\nupload = "1k"\n[tenants.hasty]\nrequests_per_second = 1'
    )
    api, hasty = server.client(), server.tenant("hasty")
    api.up()
    wait_until(lambda: hasty.get("/v1/sandboxes").headers.get("retry-after") == "1")
    refused(api.put("/v1/sandboxes/dev/files?path=a", content=b"a" * 1025), 413, "limit_exceeded")
    for route, content in [("files", b"a" * 1025), ("tree", tarfile.TarInfo("a").tobuf() + bytes(1024))]:
        undeclared = api.put(f"/v1/sandboxes/dev/{route}?path=a", content=iter([content]))
        assert "quota" in refused(undeclared, 422, "limit_exceeded")["message"]
    stream = api.events("dev/log")
    next(stream)
    assert refused(api.get("/v1/sandboxes/dev/log"), 429, "limit_exceeded")["retryable"]
    stream.close()
    wait_until(lambda: api.get("/v1/sandboxes/dev/files?path=a").status_code == 404)
    with ExitStack() as slow:

        def is_full():
            slow.enter_context(server.raw(f"POST {EXEC}", "Content-Length: 9\r\n"))
            return api.get("/v1/sandboxes").status_code == 429

        wait_until(is_full)
        assert ok(server.tenant("other").get("/v1/sandboxes")) == []
    wait_until(lambda: api.get("/v1/sandboxes").is_success)


def test_slow_clients_hold_up_nobody(server, api):
    api.exec("head -c 200000000 /dev/zero > large")
    api.exec("yes", detach=True, id="flood")
    with ExitStack() as slow:
        for _ in range(300):
            slow.enter_context(socket.create_connection(("127.0.0.1", server.port))).sendall(b"GET / HT")
        for route in ["files?path=large", "jobs/flood/output", "log"]:
            assert (
                slow.enter_context(server.raw(f"GET /v1/sandboxes/dev/{route}")).recv(12) == b"HTTP/1.1 200"
            )
        slow.enter_context(server.raw("PUT /v1/sandboxes/dev/files?path=a", "Content-Length: 9\r\n", b"a"))
        assert server.client().sh("echo hi") == "hi"
        assert ok(api.tool("job", action="kill", id="flood"))["outcome"] == "cancelled"


def test_schemathesis_finds_no_server_error(serve, tmp_path):
    # Only local sandboxes, and none but `dev`, in which it may run what it likes.
    server = serve('backends = ["local"]\n[quota]\nsandboxes = 1')
    server.client().up()
    (tmp_path / "schemathesis.toml").write_text("""
        [parameters]
        "path.name" = "dev"
        "query.follow" = "false"
        "query.patience" = 30
        "body.patience" = 30
    """)
    arguments = [
        *("run", f"{server.url}/openapi.json", "--header", f"Authorization: Bearer {server.token}"),
        *("--checks", "not_a_server_error,response_schema_conformance", "--phases", "fuzzing"),
        *("--max-examples", "15", "--seed", "1", "--no-shrink", "--suppress-health-check", "all"),
        # It cannot make a tar.
        *("--exclude-operation-id-regex", "^upload_(tree|context)$"),
    ]
    # It would remove `dev` before it had tried the other routes on it.
    for selection in ["--exclude-method", "--include-method"]:
        command = [sys.executable, "-m", "schemathesis.cli", *arguments, selection, "DELETE"]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stdout + result.stderr
    log = server.log_file.read_text()
    assert '"status":5' not in log and log.count('"status":200') > 50
