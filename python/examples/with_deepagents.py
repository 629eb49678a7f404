"""LangChain's deepagents, killed in the middle of a command and resumed. The command runs once."""

import multiprocessing
import sys
import tempfile
from typing import Any, Self

from deepagents import create_deep_agent
from langchain_core.language_models.fake_chat_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.sqlite import SqliteSaver

from cofferdam import Sandbox
from cofferdam.deepagents import CofferdamBackend

# It stands in for `git push`, and takes as long as we like.
PUSH = "echo push >> pushes; until test -e go; do sleep 0.05; done; echo pushed"


class Scripted(FakeMessagesListChatModel):
    def bind_tools(self, *tools: Any, **options: Any) -> Self:
        return self


def run(name: str, checkpoints: str, task: Any, reply: BaseMessage) -> list[BaseMessage]:
    with SqliteSaver.from_conn_string(checkpoints) as saver:
        backend = CofferdamBackend(Sandbox.open(name))
        agent = create_deep_agent(Scripted(responses=[reply]), backend=backend, checkpointer=saver)
        thread: RunnableConfig = {"configurable": {"thread_id": "release"}}
        # With "sync", a tool call is in the checkpoint before it begins.
        return list(agent.invoke(task, thread, durability="sync")["messages"])


if __name__ == "__main__":
    image = sys.argv[1] if sys.argv[1:] else None
    with Sandbox.create(image=image) as box, tempfile.TemporaryDirectory() as folder:
        call = AIMessage("", tool_calls=[{"name": "execute", "args": {"command": PUSH}, "id": "call_0"}])
        arguments = (box.name, f"{folder}/checkpoints.db", {"messages": "Push the release."}, call)
        first = multiprocessing.Process(target=run, args=arguments)
        first.start()
        box.exec("until test -e pushes; do sleep 0.05; done", timeout=100).check()
        first.kill()
        first.join()
        print("The agent was killed.")

        box.write_file("go", "")
        *_, result, answer = run(*arguments[:2], None, AIMessage("It is pushed."))
        print("Resumed, it read:", result.text.splitlines()[0])
        print(answer.text)
        print("Pushes:", len(box.read_file("pushes").splitlines()))
