"""The Pydantic AI workspace: its own suite, and an agent with a scripted model."""

import asyncio

import pytest
from pydantic_ai import Agent, RunContext
from pydantic_ai.messages import (
    ModelMessagesTypeAdapter,
    ModelResponse,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
)
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.workspaces import WorkspaceOutputLimitError, WorkspaceRef
from pydantic_ai.workspaces.conformance import WorkspaceBackendSuite

from cofferdam import Sandbox
from cofferdam.pydantic_ai import CofferdamBackend, CofferdamWorkspace
from support import PUSH, killed_while_pushing

pytestmark = pytest.mark.anyio


class TestConformance(WorkspaceBackendSuite):
    @pytest.fixture
    def backend(self):
        return CofferdamBackend()

    @pytest.fixture
    def fresh_backend(self):
        return CofferdamBackend

    @pytest.fixture
    def attach_backend(self):
        return lambda ref: CofferdamBackend(ref=ref)

    @pytest.fixture
    def destroy_environment(self):
        async def destroy(backend):
            await (await backend.sandbox()).remove()

        return destroy


def agent_for(workspace, command, id="call_0"):
    def model(messages, info):
        if isinstance(last := messages[-1].parts[-1], ToolReturnPart):
            return ModelResponse([TextPart(last.content)])
        return ModelResponse([ToolCallPart("shell", {"command": command}, id)])

    async def shell(ctx: RunContext, command: str):
        await ctx.workspace.write_text("script", command)
        return (await ctx.workspace.run(["sh", "script"])).stdout

    return Agent(FunctionModel(model), tools=[shell], capabilities=[workspace])


async def test_a_conversation_keeps_its_sandbox_and_a_reused_id_replays_nothing(docker, transport):
    agent = agent_for(CofferdamWorkspace(image="localhost/busybox"), "echo >> runs; wc -l < runs")
    first = await agent.run("Count.")
    second = await agent.run("Again.", message_history=first.all_messages())
    other = await agent.run("Count.")
    assert [run.output for run in (first, second, other)] == ["1\n", "2\n", "1\n"]
    assert [it.idle for it in Sandbox.list(label="framework=pydantic-ai")] == [3600, 3600]


def test_a_history_cannot_lead_to_just_any_sandbox():
    with Sandbox.create() as box, Sandbox.create() as other:
        ref = WorkspaceRef(provider="cofferdam", id=box.name)
        assert CofferdamWorkspace().get_workspace(None, ref=ref) is None
        assert CofferdamWorkspace(other).get_workspace(None, ref=ref) is None
        assert CofferdamWorkspace(box).get_workspace(None, ref=ref).ref == ref


async def test_output_is_whole_or_an_error(box):
    backend = CofferdamBackend(box)
    assert len((await backend.run("yes | head -c 5000000", shell=True)).stdout) == 5_000_000
    with pytest.raises(WorkspaceOutputLimitError):
        await backend.run("yes | head -c 11000000", shell=True)


async def until_killed(name, checkpoint, id):
    async with agent_for(CofferdamWorkspace(Sandbox.open(name)), PUSH, id).iter("Push.") as run:
        async for node in run:
            if Agent.is_call_tools_node(node):
                checkpoint.write_bytes(run.all_messages_json())


@pytest.mark.parametrize("id", ["call_0", "toolu_01A09q90qw90lq917835lq9"])
def test_a_killed_agent_is_resumed_with_the_first_result(id, tmp_path):
    with Sandbox.create() as box:
        killed_while_pushing(box, lambda: asyncio.run(until_killed(box.name, tmp_path / "history", id)))
        history = ModelMessagesTypeAdapter.validate_json((tmp_path / "history").read_bytes())
        resumed = asyncio.run(agent_for(CofferdamWorkspace(box), "false").run(message_history=history))
        assert (resumed.output, box.read_file("pushes")) == ("pushed\n", b"push\n")
        assert (id in [it.details.get("id") for it in box.transcript()]) == (id != "call_0")
