"""The OpenAI Agents SDK. Give a model's name, such as gpt-5.5, to use it in place of the scripted one."""

import sys

from agents import RunConfig, Runner
from agents.items import ToolCallOutputItem
from agents.sandbox import Manifest, SandboxAgent, SandboxRunConfig
from agents.sandbox.entries import File
from agents.testing import ScriptedModel, assistant_message, function_call

from cofferdam.openai_agents import CofferdamSandboxClient

call = function_call("exec_command", {"cmd": "wc -l < birds.txt"}, call_id="1")
model = sys.argv[1] if sys.argv[1:] else ScriptedModel([[call], [assistant_message("There are two.")]])
files = Manifest(entries={"birds.txt": File(content=b"heron\nwren\n")})
agent = SandboxAgent(name="counter", model=model, default_manifest=files)

config = RunConfig(sandbox=SandboxRunConfig(client=CofferdamSandboxClient()), tracing_disabled=True)
result = Runner.run_sync(agent, "How many birds are in birds.txt?", run_config=config)
for item in result.new_items:
    if isinstance(item, ToolCallOutputItem):
        print(item.output.partition("Output:\n")[2])
print(result.final_output)
