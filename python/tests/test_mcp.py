"""`cofferdam mcp`, with the official Python client as its peer."""

import base64
import json
import os
import socket
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

import anyio
import pytest
from mcp import Client, StdioServerParameters

from cofferdam import Sandbox
from support import LONG, has_started, sleepers, wait_until

pytestmark = pytest.mark.anyio


@pytest.fixture
def connect(cofferdam_command):
    def connect(*arguments, **options):
        server = StdioServerParameters(
            command=cofferdam_command, args=["mcp", *arguments], env=dict(os.environ)
        )
        return Client(server, **options)

    return connect


async def eventually(condition):
    await anyio.to_thread.run_sync(wait_until, condition)


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_every_tool_gives_text_for_the_model_and_fields_in_meta(connect, mode, home):
    async with connect("--tools", "standard,pentagi,paths", mode=mode) as client:
        assert (client.protocol_version >= "2026") == (mode == "auto")
        assert "workspace is /workspace" in client.instructions and "no network" in client.instructions
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert tools["grep"].annotations.read_only_hint and tools["exec"].annotations.destructive_hint
        assert not tools["exec"].annotations.open_world_hint
        calls = [
            ("exec", {"command": "read name", "tty": True, "id": "j"}),
            *(("job", {"action": action, "id": "j"}) for action in ("list", "screen", "output")),
            ("job", {"action": "send", "id": "j", "key": ["enter"]}),
            *(("job", {"action": action, "id": "j"}) for action in ("wait", "kill")),
            ("exec", {"command": "seq 99999; ln -s a link; touch $(printf '\\377')"}),
            ("write_file", {"path": "a", "content": "one\n"}),
            ("edit_file", {"path": "a", "old": "one", "new": "two"}),
            ("read_file", {"path": "a"}),
            ("list_files", {}),
            ("grep", {"pattern": "two"}),
            ("platform", None),
            ("forward", {"port": 80}),
            ("terminal", {"input": "false"}),
            *(("file", {"path": path}) for path in "a."),
            ("file", {"path": "b", "content": "b"}),
            ("path", {"action": "stat", "path": "link"}),
            ("path", {"action": "remove", "path": "link"}),
        ]
        assert {name for name, _ in calls} == set(tools)
        for name, arguments in calls:
            result = await client.call_tool(name, arguments)
            assert (tools[name].output_schema, result.structured_content) == (None, None)
            assert not result.is_error and result.content[0].text, result
            assert isinstance(result.meta["cofferdam/result"], dict)
            assert name == "job" or "id" not in tools[name].input_schema.get("properties", {})
        assert len(Sandbox.list()) == 1
    assert not list((home / "sandboxes").iterdir())


async def test_a_model_gets_one_stream_short_job_names_and_images(connect):
    async with connect("dev") as client:
        result = await client.call_tool("exec", {"command": "echo 1; echo 2 >&2; echo 3"})
        assert result.content[0].text == "Exit 0.\n1\n2\n3\n"
        name = result.meta["cofferdam/result"]["id"]
        assert len(name) == 7 and Sandbox.open("dev").job(name).wait().stdout.text == "1\n2\n3\n"
        Sandbox.open("dev").write_file("a.png", (Path(__file__).parents[2] / "docs/console.png").read_bytes())
        [_, image] = (await client.call_tool("read_file", {"path": "a.png"})).content
        assert image.mime_type == "image/png" and base64.b64decode(image.data).startswith(b"\x89PNG")


async def test_an_error_is_a_result_that_says_what_to_do(connect):
    async with connect("--tools", "pentagi") as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["terminal", "file"]
        result = await client.call_tool("file", {"path": "nope"})
        assert result.is_error and result.content[0].text.startswith("Error not_found: ")
        assert result.meta["cofferdam/error"]["code"] == "not_found"


async def test_progress_shows_the_latest_line_and_a_cancel_kills_the_command(connect):
    async with connect("dev") as client:
        seen = []
        async with anyio.create_task_group() as calls:

            async def note(progress, total, message):
                seen.append((progress, message))
                if len(seen) > 1 and message == "started":
                    assert has_started("dev") and sleepers("dev") == 2
                    calls.cancel_scope.cancel()

            await client.call_tool("exec", {"command": LONG, "wait": 100}, progress_callback=note)
        assert seen[0][0] < seen[1][0] and calls.cancel_scope.cancelled_caught
        await eventually(lambda: sleepers("dev") == 0)
    assert [status.name for status in Sandbox.list()] == ["dev"]


async def test_no_argument_widens_the_sandbox_and_files_stay_the_owner_s(connect, docker, tmp_path):
    os.chown(tmp_path, 1234, 1234)
    options = ["--image", "localhost/busybox", "-v", f"{tmp_path}:/workspace", "-u", "1234:1234"]
    async with connect(*options) as client:
        for wider in [{"user": "root"}, {"user": "0"}, {"user": "1234:0"}, {"user": "host"}]:
            for tool, arguments in [
                ("exec", {"command": "touch a"}),
                ("write_file", {"path": "a", "content": ""}),
            ]:
                assert (await client.call_tool(tool, arguments | wider)).meta["cofferdam/error"][
                    "code"
                ] == "forbidden"
        for wider in [{"volume": "/:/host"}, {"network": "host"}, {"repair": "all"}, {"env": ["PATH"]}]:
            assert (await client.call_tool("exec", {"command": "touch a"} | wider)).is_error
        assert not (await client.call_tool("exec", {"command": "touch b", "user": "1234"})).is_error
    assert [(file.name, file.stat().st_uid) for file in tmp_path.iterdir()] == [("b", 1234)]
    async with connect(*options, "--any-user") as client:
        assert (await client.call_tool("exec", {"command": "id -u", "user": "root"})).content[
            0
        ].text == "Exit 0.\n0\n"
    assert docker.belongings() == []


async def test_a_pull_does_not_hold_up_the_handshake(connect, docker, home, monkeypatch):
    pulling, engine = threading.Event(), socket.create_server(str(home / "slow"), family=socket.AF_UNIX)
    held = []

    def pass_on(source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                if b"/images/create" in data.split(b"\r\n")[0] and not pulling.is_set():
                    held.append(lambda data=data: sink.sendall(data))
                    pulling.set()
                else:
                    sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def accept():
        with suppress(OSError):
            while True:
                client, daemon = engine.accept()[0], socket.socket(socket.AF_UNIX)
                daemon.connect(docker.host.removeprefix("unix://"))
                for ends in [(client, daemon), (daemon, client)]:
                    threading.Thread(target=pass_on, args=ends, daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    monkeypatch.setenv("DOCKER_HOST", f"unix://{home}/slow")
    with engine:
        async with connect(
            "--image", "localhost/late", "--workdir", "/src", "--network", "on", mode="legacy"
        ) as client:
            await eventually(pulling.is_set)
            assert "workspace is /src" in client.instructions and "network is on" in client.instructions
            assert (await client.list_tools()).tools
            held[0]()
            assert "image_unavailable" in (await client.call_tool("platform")).content[0].text
            docker("tag", "localhost/busybox", "localhost/late")
            assert (await client.call_tool("platform")).meta["cofferdam/result"]["workspace"] == "/src"
    assert docker.belongings() == []


@pytest.mark.parametrize("ending", ["close", "terminate"])
def test_a_client_that_goes_takes_its_commands_along(cofferdam_command, ending):
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    messages = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": "exec", "arguments": {"command": LONG}}},
    ]
    Sandbox.up("dev")
    with subprocess.Popen(
        [cofferdam_command, "mcp", "dev"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as server:
        server.stdin.write(
            b"".join(json.dumps({"jsonrpc": "2.0"} | line).encode() + b"\n" for line in messages)
        )
        server.stdin.flush()
        wait_until(lambda: has_started("dev"))
        (server.stdin.close if ending == "close" else server.terminate)()
        server.wait()
    assert sleepers("dev") == 0
