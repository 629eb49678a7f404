"""Gives a model tools through `cofferdam call`, with nothing but a process and JSON, as any language could."""

import json
import subprocess
import sys

COFFERDAM = [sys.executable, "-m", "cofferdam"]

# This is the `tools` of a request to Anthropic's Messages API.
tools = json.loads(subprocess.check_output([*COFFERDAM, "call", "--schemas", "anthropic"]))
print(f"The first tool is {tools[0]['name']}.")

# These stand for the `tool_use` blocks of the model's answers.
uses = [
    {"id": "1", "name": "write_file", "input": {"path": "answer.sh", "content": "echo $((6 * 7))"}},
    {"id": "2", "name": "exec", "input": {"command": "sh answer.sh"}},
]

with subprocess.Popen(
    [*COFFERDAM, "call"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
) as process:
    assert process.stdin and process.stdout
    for use in uses:
        print(
            json.dumps({"id": use["id"], "tool": use["name"], "args": use["input"]}),
            file=process.stdin,
            flush=True,
        )
        answer = json.loads(process.stdout.readline())
        # This is the content of the `tool_result` block.
        print(answer["result" if answer["ok"] else "error"]["text"].rstrip())
