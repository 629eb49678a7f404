"""The OpenAI Agents SDK's client, with its scripted model. The SDK publishes no suite."""

import asyncio
import io
import json
import re
from pathlib import Path

import httpx
import pytest
from agents import RunConfig, Runner, RunState
from agents.items import ToolCallOutputItem
from agents.sandbox import LocalSnapshotSpec, Manifest, SandboxAgent, SandboxRunConfig, errors
from agents.sandbox.capabilities import Filesystem, Shell
from agents.sandbox.entries import File, LocalDir
from agents.testing import ScriptedModel, assistant_message, function_call
from openai.types.responses import ResponseCustomToolCall

from cofferdam import Sandbox
from cofferdam.openai_agents import CofferdamSandboxClient, use_call_ids
from support import PUSH, killed_while_pushing, wait_until

DONE = [assistant_message("Done.")]


def command(cmd, id, **more):
    return [function_call("exec_command", {"cmd": cmd, **more}, call_id=id)]


def config(**sandbox):
    return RunConfig(sandbox=SandboxRunConfig(**sandbox), tracing_disabled=True)


def agent_for(*turns, configure=use_call_ids, **options):
    capabilities = [Filesystem(), Shell(configure_tools=configure)]
    return SandboxAgent(name="coder", model=ScriptedModel(turns), capabilities=capabilities, **options)


def outputs(result):
    return [item.output for item in result.new_items if isinstance(item, ToolCallOutputItem)]


@pytest.mark.anyio
async def test_a_run_needs_no_python_and_leaves_nothing(docker, transport, tmp_path):
    (tmp_path / "run.sh").write_text("echo $WORD\n")
    (tmp_path / "run.sh").chmod(0o755)
    entries = {"a.txt": File(content=b"one\n"), "bin": LocalDir(src=tmp_path)}
    manifest = Manifest(
        root="/srv/app",
        entries=entries,
        environment={"value": {"WORD": "heron"}},
        extra_path_grants=({"path": str(tmp_path)},),
    )
    patch = (
        "*** Begin Patch\n*** Update File: a.txt\n@@\n-one\n+two\n*** Add File: new/b\n+three\n*** End Patch"
    )
    edit = ResponseCustomToolCall(type="custom_tool_call", name="apply_patch", input=patch, call_id="1")
    agent = agent_for(
        [edit], command("pwd; cat a.txt new/b; bin/run.sh; exit 3", "2"), DONE, default_manifest=manifest
    )
    client = CofferdamSandboxClient(image="localhost/busybox")
    *_, told = outputs(await Runner.run(agent, "Go.", run_config=config(client=client)))
    assert "exited with code 3" in told and told.endswith("/srv/app\ntwo\nthreeheron\n")
    assert (Sandbox.list(), docker.belongings()) == ([], [])


@pytest.mark.anyio
async def test_a_session_has_terminals_files_and_ports(transport):
    client = CofferdamSandboxClient(exposed_ports=(8000,))
    async with await client.create() as session:
        asking = await session.pty_exec_start("read -r a; echo got $a; exit 4", tty=True, yield_time_s=0)
        update = await session.pty_write_stdin(session_id=asking.process_id, chars="it\n", yield_time_s=30)
        assert (update.exit_code, update.process_id, update.output.split()[-2:]) == (4, None, [b"got", b"it"])
        with pytest.raises(errors.PtySessionNotFoundError):
            await session.pty_write_stdin(session_id=asking.process_id, chars="")
        server = await session.pty_exec_start("python3 -m http.server 8000", yield_time_s=0)
        with pytest.raises(RuntimeError, match="stdin is not available"):
            await session.pty_write_stdin(session_id=server.process_id, chars="x")
        await session.write(Path("page"), io.BytesIO(b"\xff"))
        await session.exec("until bash -c ': > /dev/tcp/127.0.0.1/8000'; do sleep 0.05; done; ln -s /etc out")
        url = (await session.resolve_exposed_port(8000)).url_for("http")
        page = await asyncio.to_thread(httpx.get, f"{url}page", trust_env=False)
        assert page.content == (await session.read(Path("page"))).read() == b"\xff"
        assert {Path(it.path).name for it in await session.ls(".")} == {"out", "page"}
        with pytest.raises(errors.WorkspaceReadNotFoundError):
            await session.read(Path("absent"))
        with pytest.raises(errors.InvalidManifestPathError):
            await session.read(Path("out/passwd"))
        with pytest.raises(errors.ExecTimeoutError):
            await session.exec("sleep 100", timeout=0.1)
    assert [job for job in Sandbox.open(session.state.sandbox).jobs() if job.processes] == []


def test_a_killed_run_is_resumed_with_the_first_result(tmp_path):
    def approving(tools):
        use_call_ids(tools)
        tools.exec_command.needs_approval = True

    async def resume():
        agent = agent_for(DONE, configure=approving)
        state = await RunState.from_string(agent, saved)
        state.approve(*state.get_interruptions())
        return await Runner.run(agent, state, run_config=run_config)

    client = CofferdamSandboxClient(secret="KEY=a-value-that-is-secret@api.test")
    run_config = config(client=client, snapshot=LocalSnapshotSpec(base_path=tmp_path))
    push = command(f"{PUSH}; cat pushes kept", "call_Xk3Fq9ZpLm2RtY7vBw1NcD5e", yield_time_ms=30_000)
    agent = agent_for(
        push, configure=approving, default_manifest=Manifest(entries={"kept": File(content=b"kept")})
    )
    saved = asyncio.run(Runner.run(agent, "Push.", run_config=run_config)).to_state().to_string()
    assert "a-value-that-is-secret" not in saved and Sandbox.list() == []
    [name] = set(re.findall(r"openai-agents-[0-9a-f]{32}", json.dumps(saved)))

    def made():
        wait_until(lambda: Sandbox.list(label="openai-agents.ready"))
        return Sandbox.open(name)

    killed_while_pushing(made, lambda: asyncio.run(resume()))
    [told] = outputs(asyncio.run(resume()))
    assert told.endswith("Output:\npushed\npush\nkept")
