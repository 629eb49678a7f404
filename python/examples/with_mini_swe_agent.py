"""mini-swe-agent, with a scripted model. For a real one, use `minisweagent.models.get_model(NAME)`."""

import os

os.environ["MSWEA_SILENT_STARTUP"] = "1"

from minisweagent.agents.default import DefaultAgent
from minisweagent.models.test_models import DeterministicModel, make_output

from cofferdam.mini_swe_agent import CofferdamEnvironment

commands = ["echo heron > bird.txt", "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT; cat bird.txt"]
replies = [make_output("", [{"command": command}]) for command in commands]
model = DeterministicModel(outputs=replies)  # type: ignore[no-untyped-call]
agent = DefaultAgent(
    model, CofferdamEnvironment(), system_template="You work on {{system}}.", instance_template="{{task}}"
)
result = agent.run("Name a bird.")
print(result["exit_status"], result["submission"])
