"""An Inspect AI task: `inspect eval inspect_task.py --model MODEL`. Run by itself, it uses a mock model."""

from inspect_ai import Task, eval, task
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash


@task
def find_the_word() -> Task:
    sample = Sample(input="Which word is in secret.txt?", target="heron", files={"secret.txt": "heron"})
    return Task(
        dataset=[sample],
        solver=[use_tools(bash(timeout=30)), generate()],
        scorer=includes(),
        sandbox="cofferdam",
    )


if __name__ == "__main__":
    turns = [
        ModelOutput.for_tool_call("mockllm/model", "bash", {"command": "cat secret.txt"}),
        ModelOutput.from_content("mockllm/model", "It is heron."),
    ]
    for turn in turns:
        turn.usage = ModelUsage()  # Or the mock would download a tokenizer to count with.
    [log] = eval(find_the_word(), model=get_model("mockllm/model", custom_outputs=turns), display="none")
    for sample in log.samples or []:
        print(log.status, *(message.text for message in sample.messages[2:]), sep="\n")
