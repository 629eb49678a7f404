"""The npm package, as it is installed. Its tests are in typescript/test, and get their servers from here."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from cofferdam import __version__
from support import unavailable, write_files

pytestmark = pytest.mark.timeout(300)


@pytest.fixture(scope="module")
def project():
    folder = Path(os.environ.get("COFFERDAM_NPM_PROJECT", "absent"))
    return (
        folder
        if folder.exists()
        else unavailable("the npm package is not installed: run scripts/test-python")
    )


@pytest.fixture(scope="module")
def node_22():
    program = Path(os.environ.get("COFFERDAM_LAB", ""), "node-22/bin/node")
    return (
        program
        if program.exists()
        else unavailable("Node 22 is not installed: run scripts/install-test-tools")
    )


@pytest.fixture(scope="module")
def node(node_22):
    """The machine's own, which may be older."""
    own = shutil.which("node")
    version = own and subprocess.check_output([own, "--version"], text=True)
    return own if version and int(version[1:].split(".")[0]) >= 20 else node_22


def run(project, *command):
    result = subprocess.run(command, cwd=project, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout[-20_000:] + result.stderr
    return result.stdout


def test_its_methods(project, node, transport):
    assert "# fail 0" in run(project, node, "--test-reporter=tap", "test/sandbox.test.js")


def test_its_tools_for_the_ai_sdk(project, node_22, transport):
    assert "# pass 4" in run(project, node_22, "--test-reporter=tap", "test/ai.test.js")


def test_its_groups(project, node, compose, tmp_path, monkeypatch):
    services = "{web: {image: localhost/busybox}, db: {image: localhost/busybox, command: httpd -f -h /tmp}}"
    write_files(tmp_path, {"compose.yaml": f"services: {services}"})
    monkeypatch.setenv("COMPOSE_FILE_OF_THE_TEST", str(tmp_path / "compose.yaml"))
    assert "# pass 1" in run(project, node, "--test-reporter=tap", "test/group.test.js")


def test_its_types_and_examples(project, node, node_22, home):
    compiler = [node, Path(os.environ["COFFERDAM_NODE_TOOLS"], "tsc"), "--strict", "--module", "nodenext"]
    compiler += ["--target", "es2022", "--outDir", "built", "--rootDir", "."]
    run(project, *compiler, "--types", "node", "test/types.ts", "examples/run-a-program.ts")
    run(project, *compiler, "--skipLibCheck", "examples/with-ai-sdk.ts")
    assert run(project, node, "built/examples/run-a-program.js") == "42\n"
    assert run(project, node_22, "built/examples/with-ai-sdk.js") == "The shell says: Exit 0.\n42\n"
    assert list(home.glob("sandboxes/*")) == []


def test_it_brings_the_program_of_its_own_version(project, node):
    assert run(project, node, "node_modules/.bin/cofferdam", "run", "--", "echo", "hi") == "hi\n"
    package = json.loads((project / "node_modules/cofferdam-sandbox/package.json").read_text())
    assert package["version"] == __version__
