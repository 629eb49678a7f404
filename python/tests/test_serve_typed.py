"""The typed routes, as a program in any language uses them."""

import io
import json
import os
import subprocess
import tarfile
from pathlib import Path

import pytest

from serving import ok, refused
from support import unavailable

DEV = "/v1/sandboxes/dev"


def test_a_job_is_run_fed_and_read(api):
    job = ok(api.post(f"{DEV}/exec", json={"argv": ["cat"], "interactive": True, "detach": True}))["id"]
    sent = {"job": job, "input": [{"text": {"base64": "/wA="}}, {"key": "enter"}], "eof": True, "id": "once"}
    assert [ok(api.post(f"{DEV}/job/send", json=sent))["replayed"] for _ in range(2)] == [False, True]
    receipt = ok(api.post(f"{DEV}/job/wait", json={"job": job}))
    assert (receipt["sandbox"], receipt["exit_code"], receipt["stdout"]["base64"]) == ("dev", 0, "/wAK")
    assert "text" not in receipt


def test_output_comes_as_events_and_resumes(api):
    def run(**headers):
        headers |= {"Accept": "text/event-stream", "Idempotency-Key": "k"}
        return list(api.events("dev/exec", "POST", json={"command": "printf abcd"}, headers=headers))

    assert [(kind, id) for kind, id, _ in run()] == [("stdout", "4,0"), ("result", None)]
    assert run(**{"Last-Event-ID": "3,0"})[0][2] == {"offset": 3, "text": "d"}


@pytest.mark.parametrize(
    ("route", "body", "words"),
    [
        ("exec", {"cmd": "ls"}, "unknown field `cmd`"),
        ("exec", {"command": "ls", "detach": "true"}, "detach: invalid type"),
        ("exec", {"command": "ls", "argv": ["ls"]}, "exclude each other"),
        ("exec", {"command": "ls", "label": ["a=b"]}, "label: invalid type"),
        ("job/wait", {}, "missing field `job`"),
        ("files/list", {"id": "x"}, "unknown field `id`"),
        ("stop?force=true", {}, "no query"),
    ],
)
def test_nothing_is_guessed(api, route, body, words):
    assert words in refused(api.post(f"{DEV}/{route}", json=body), 400, "invalid_argument")["message"]
    assert [entry["event"] for entry in api.log()] == ["up"]


def test_text_stays_text_and_zero_is_zero(api):
    for name in ['"quoted"', "null", "[1]", "a&b=c +%"]:
        ok(api.put(f"{DEV}/files", params={"path": name, "label": "k=v=w"}, content=name))
        assert api.get(f"{DEV}/files", params={"path": name}).text == name
    assert api.log(label="k=v=w")
    assert ok(api.post(f"{DEV}/files/list", json={"limit": 0}))["entries"] == []
    refused(api.get(f"{DEV}/files", params={"path": "null", "length": "1k"}), 400, "invalid_argument")


def test_hints_name_routes_and_tools_name_tools(api):
    typed = refused(api.get(f"{DEV}/files/stat", params={"path": "nope"}), 404, "not_found")
    tool = refused(api.tool("read_file", path="nope"), 404, "not_found")
    assert "/files/list" in typed["hint"] and "list_files" in tool["hint"] and " in dev" in typed["message"]


def test_trees_travel_as_tar(api):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        script, link = tarfile.TarInfo("bin/run"), tarfile.TarInfo("latest")
        script.size, script.mode, link.type, link.linkname = 7, 0o755, tarfile.SYMTYPE, "bin/run"
        tar.addfile(script, io.BytesIO(b"echo hi"))
        tar.addfile(link)
    assert ok(api.put(f"{DEV}/tree", params={"path": "app"}, content=packed.getvalue()))["files"] == 1
    assert api.sh("app/latest") == "hi"
    with tarfile.open(fileobj=io.BytesIO(api.get(f"{DEV}/tree", params={"path": "app"}).content)) as tar:
        assert sorted(tar.getnames()) == ["app", "app/bin", "app/bin/run", "app/latest"]
        assert (tar.getmember("app/bin/run").mode, tar.extractfile("app/bin/run").read()) == (
            0o755,
            b"echo hi",
        )
    refused(api.get(f"{DEV}/tree", params={"path": "nope"}), 404, "not_found")


def test_an_update_is_held_to_the_policy(serve):
    api = serve('[maximum]\nttl = "1h"').client()
    first = ok(api.put(DEV, json={"ttl": "10m"}))
    updated = ok(api.patch(DEV, json={"ttl": "30m", "label": {"task": "7"}}))
    assert updated["expires"] > first["expires"] and updated["labels"] == {"task": "7"}
    for ttl in ["1h", "none", None]:
        refused(api.patch(DEV, json={"ttl": ttl}), 403, "forbidden")
    assert ok(api.put(DEV, json={"ttl": "10m"}))["expires"] == updated["expires"]


def test_another_tenant_cannot_steer_a_call(server, api):
    headers = {"Accept": "application/vnd.cofferdam.frames"}
    headers["Cofferdam-Attachment"] = json.dumps({"call": 7, "output": [None, None]})
    ok(server.tenant("other").post("/v1/calls/7", json={"cancel": True}))
    assert ok(api.post(f"{DEV}/exec", json={"command": "true"}, headers=headers))["exit_code"] == 0
    # A cancel that comes first keeps the command from starting.
    ok(api.post("/v1/calls/7", json={"cancel": True}))
    assert refused(api.post(f"{DEV}/exec", json={"command": "> ran"}, headers=headers), 409, "cancelled")
    assert api.sh("ls") == ""


TYPED_USE = """
import type { operations } from "./api";
type Body<Id extends "exec" | "up" | "wait"> = operations[Id]["requestBody"]["content"]["application/json"];
type Result<Id extends "exec" | "tool_exec" | "list_files" | "transcript"> =
    operations[Id]["responses"][200]["content"]["application/json"];

export const requests: [Body<"exec">, Body<"up">, Body<"wait">] =
    [{ argv: ["ls"], env: { A: "b" }, timeout: null, id: "k" }, { image: "a", ttl: "1h" }, { job: "k", until: "all" }];
export const code = (receipt: Result<"exec">): number | null => receipt.exit_code;
export const said = (result: Result<"tool_exec">): string => result.text + result.stdout.text;
export const paths = (listing: Result<"list_files">): string[] => listing.entries.map((entry) => entry.path);
export const calls = (page: Result<"transcript">): string[] =>
    page.events.flatMap((entry) => (entry.event === "call" ? [entry.command] : []));
// @ts-expect-error
export const mistyped: Body<"exec"> = { cmd: "ls" };
// @ts-expect-error
export const misread = (receipt: Result<"exec">): boolean => receipt.outcome === "finished";
"""


def test_the_description_gives_usable_types(api, tmp_path):
    tools = Path(os.environ.get("COFFERDAM_NODE_TOOLS", "absent"))
    if not (tools / "tsc").exists():
        unavailable("openapi-typescript and tsc are not installed: install npm, and run scripts/test-python")
    (tmp_path / "openapi.json").write_bytes(api.get("/openapi.json").content)
    (tmp_path / "use.ts").write_text(TYPED_USE)
    for program, *arguments in [
        ("openapi-typescript", "openapi.json", "-o", "api.d.ts"),
        ("tsc", "--strict", "--noEmit", "--lib", "es2022", "use.ts"),
    ]:
        result = subprocess.run(
            [tools / program, *arguments], cwd=tmp_path, capture_output=True, text=True, check=False
        )
        assert result.returncode == 0, result.stdout + result.stderr
