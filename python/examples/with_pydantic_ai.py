"""Pydantic AI. Give a model's name, such as openai:gpt-5.5, to use it in place of the scripted one."""

import sys

from pydantic_ai import Agent, RunContext
from pydantic_ai.messages import ModelMessage, ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import AgentInfo, FunctionModel

from cofferdam import Sandbox
from cofferdam.pydantic_ai import CofferdamWorkspace


def scripted(messages: list[ModelMessage], info: AgentInfo) -> ModelResponse:
    if isinstance(last := messages[-1].parts[-1], ToolReturnPart):
        return ModelResponse([TextPart(f"The shell says {last.content}")])
    return ModelResponse([ToolCallPart("shell", {"command": "echo $((6 * 7))"})])


async def shell(ctx: RunContext[object], command: str) -> str:
    """Runs a shell command."""
    result = await ctx.workspace.run(command, shell=True, timeout=60)
    return result.stdout + result.stderr


with Sandbox.create() as box:
    model = sys.argv[1] if sys.argv[1:] else FunctionModel(scripted)
    agent = Agent(model, tools=[shell], capabilities=[CofferdamWorkspace(box)])
    print(agent.run_sync("What is 6 times 7? Ask the shell.").output)
