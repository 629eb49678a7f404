import os
import subprocess
import sys
from pathlib import Path

import pytest

from support import unavailable

EXAMPLES = Path(__file__).parent.parent / "examples"
EXPECTED_LINES = {
    "agent_loop.py": {"The first tool is exec.", "Created answer.sh with 15 bytes.", "Exit 0.", "42"},
    "inspect_task.py": {"success", "heron", "It is heron."},
    "many_at_once.py": {f"{number} squared is {number * number}" for number in range(4)},
    "run_a_program.py": {"1 NameError: name 'seven' is not defined", "42"},
    "score_patches.py": {
        f"{name} passes" for name in ["unpatched", "reorder-product", "compare-length", "tuple-of-blanks"]
    }
    | {
        f"{name} fails"
        for name in ["halve-ratio", "raise-cutoff", "fewer-matches", "tabs-are-not-junk", "forget-colon"]
    },
    "serve_a_page.py": {"hello from the sandbox", "cancelled"},
    "with_deepagents.py": {"The agent was killed.", "Resumed, it read: pushed", "It is pushed.", "Pushes: 1"},
    "with_mini_swe_agent.py": {"Submitted heron"},
    "with_openai_agents.py": {"2", "There are two."},
    "with_pydantic_ai.py": {"The shell says 42"},
}


def lines_of(name, folder, *arguments):
    output = subprocess.check_output([sys.executable, EXAMPLES / name, *arguments], cwd=folder, text=True)
    return set(output.splitlines()) - {""}


@pytest.mark.parametrize("name", sorted(path.name for path in EXAMPLES.glob("*.py")))
def test_an_example_runs_and_leaves_nothing(name, home, tmp_path):
    assert lines_of(name, tmp_path) == EXPECTED_LINES[name]
    assert list(home.glob("sandboxes/*")) == []


def test_patches_are_scored_through_a_server(server, tmp_path, monkeypatch):
    monkeypatch.setenv("COFFERDAM_URL", server.url)
    assert lines_of("score_patches.py", tmp_path) == EXPECTED_LINES["score_patches.py"]
    monkeypatch.delenv("COFFERDAM_URL")


def test_the_first_example_runs_in_a_container(docker, tmp_path):
    assert lines_of("run_a_program.py", tmp_path, "localhost/debian") == EXPECTED_LINES["run_a_program.py"]


def test_the_examples_of_the_manual_print_what_it_shows(cofferdam_command):
    check = Path(__file__).parents[2] / "scripts/check-examples"
    path = f"{Path(cofferdam_command).parent}:{os.environ['PATH']}"
    result = subprocess.run(
        [check], env=os.environ | {"PATH": path}, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.timeout(300)
def test_the_wheel_works_on_the_newest_python(tmp_path):
    newest = Path(os.environ.get("COFFERDAM_LAB", ""), "python-newest/bin/python")
    if not newest.exists():
        unavailable("the newest Python is not installed: run scripts/install-test-tools")
    [wheel] = Path(os.environ["COFFERDAM_WHEELS"]).glob("*.whl")
    install = [newest, "-m", "pip", "install", "--quiet", "--no-index", "--target", tmp_path / "lib", wheel]
    subprocess.run(install, check=True)
    for name in ["many_at_once.py", "run_a_program.py", "serve_a_page.py"]:
        command, environment = [newest, "-W", "error", EXAMPLES / name], os.environ | {"PYTHONPATH": "lib"}
        output = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
        assert set(output.splitlines()) - {""} == EXPECTED_LINES[name]
