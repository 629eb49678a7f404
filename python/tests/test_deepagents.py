"""The deepagents backend: LangChain's own suite, and an agent with a scripted model."""

import asyncio

import pytest
from deepagents import create_deep_agent
from langchain_core.language_models.fake_chat_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_tests.integration_tests import SandboxIntegrationTests
from langgraph.checkpoint.memory import InMemorySaver

from cofferdam import Sandbox
from cofferdam.deepagents import CofferdamBackend
from support import LONG, has_started, sleepers, wait_until

# In these, the suite is older than the protocol.
RELATIVE = "the protocol demands absolute paths of glob, since permissions are matched against them"
OUTDATED = {
    "test_write_existing_file_fails": "the protocol has write replace a file",
    "test_glob_with_directories": "the protocol has glob give only files",
    **dict.fromkeys(["test_glob", "test_glob_basic_pattern", "test_glob_hidden_files_explicitly"], RELATIVE),
    **dict.fromkeys(["test_glob_with_character_class", "test_glob_with_question_mark"], RELATIVE),
}


@pytest.mark.anyio
class TestConformance(SandboxIntegrationTests):
    @pytest.fixture
    def sandbox_backend(self, request):
        if reason := OUTDATED.get(request.node.originalname):
            request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError))
        # Two of its commands call `python`.
        setup = "mkdir -p /tmp/test_sandbox_ops bin; ln -s /usr/bin/python3 bin/python"
        with CofferdamBackend(setup=setup, env={"PATH": "/workspace/bin:/usr/bin:/bin"}) as backend:
            yield backend

    sandbox = None


class Scripted(FakeMessagesListChatModel):
    def bind_tools(self, *tools, **options):
        return self


def agent_for(backend, *calls):
    turns = [AIMessage("", tool_calls=[{"name": name, "args": args, "id": "call_0"}]) for name, args in calls]
    model = Scripted(responses=[*turns, AIMessage("Done.")])
    return create_deep_agent(model, backend=backend, checkpointer=InMemorySaver())


def results(backend, *calls):
    state = agent_for(backend, *calls).invoke({"messages": "Go."}, {"configurable": {"thread_id": "1"}})
    return [message.text for message in state["messages"] if isinstance(message, ToolMessage)]


def test_its_tools_need_no_python_and_a_reused_id_replays_nothing(docker, transport):
    count = ("execute", {"command": "echo >> runs; echo run $(wc -l < runs)"})
    with CofferdamBackend(image="localhost/busybox") as backend:
        told = results(
            backend,
            ("write_file", {"file_path": "/workspace/src/a.py", "content": "x = 1\ny = 1\n"}),
            ("edit_file", {"file_path": "/workspace/src/a.py", "old_string": "y = 1", "new_string": "y = 2"}),
            ("read_file", {"file_path": "/workspace/src/a.py", "offset": 1}),
            ("grep", {"pattern": "y =", "path": "/workspace", "output_mode": "content"}),
            ("glob", {"pattern": "*.py", "path": "/workspace"}),
            ("ls", {"path": "/workspace"}),
            ("read_file", {"file_path": "/workspace/absent"}),
            ("execute", {"command": "command -v python3 || echo no python"}),
            count,
            count,
        )
    expected = ["a.py", "1 instance", "y = 2", "y = 2", "/workspace/src/a.py", "/workspace/src", "not_found"]
    for text, part in zip(told, [*expected, "no python", "run 1", "run 2"], strict=True):
        assert part in text


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*.py", "a.py src/b.py"),
        ("/*.py", "a.py"),
        ("**/*.{py,yml}", "a.py src/b.py"),
        ("*.yml", ".github/c.yml"),
        ("[!a].p?", "src/b.py"),
        (".*", ".env"),
        ("src/*", "src/b.py"),
    ],
)
def test_glob_follows_the_protocol(pattern, expected):
    with CofferdamBackend(
        setup="mkdir -p src/x.py .github; touch a.py src/b.py .github/c.yml .env"
    ) as backend:
        assert [it["path"] for it in backend.glob(pattern).matches] == [
            f"/workspace/{it}" for it in expected.split()
        ]


def test_the_model_hears_of_timeouts_repairs_and_refusals():
    with Sandbox.create(allow="allowed.test") as box:
        backend = CofferdamBackend(box)
        assert "Timed out" in backend.execute("sleep 100", timeout=1).output
        box.stop()
        assert "lost: processes" in backend.execute("true").output
        assert "blocked other.test:80" in backend.execute("cat < /dev/tcp/other.test/80").output


@pytest.mark.anyio
async def test_a_cancelled_agent_ends_its_command():
    with CofferdamBackend() as backend:
        agent = agent_for(backend, ("execute", {"command": LONG}))
        task = asyncio.create_task(agent.ainvoke({"messages": "Go."}, {"configurable": {"thread_id": "1"}}))
        await asyncio.to_thread(wait_until, lambda: has_started(backend.id))
        task.cancel()
        await asyncio.to_thread(wait_until, lambda: sleepers(backend.id) == 0)


def test_a_name_is_not_taken_for_a_sandbox():
    with pytest.raises(TypeError, match=r"Sandbox\.up"):
        CofferdamBackend("task-42")
