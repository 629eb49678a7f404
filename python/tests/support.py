import glob
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
import time

import pytest

from cofferdam import Sandbox

# Its tree has a process that has left its session, and it says when all of that stands.
LONG = "setsid sleep 7001 & sleep 7001 & echo started; touch started; wait"
# It leaves a line for each time that it has run, and lasts until it is let go.
PUSH = "echo push >> pushes; until test -e go; do sleep 0.05; done; echo pushed"


def unavailable(why):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(why)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)


def setup_has_begun(home):
    """`Path.glob` fails when a folder goes while it is being searched, and `glob.glob` does not."""
    return glob.glob("sandboxes/*/**/started", root_dir=home, recursive=True)


def has_started(name):
    return Sandbox.open(name).exec("test -e started").returncode == 0


def sleepers(name):
    """How many processes of `LONG` live, by the sandbox's /proc."""
    commands = Sandbox.open(name).exec("cat /proc/[0-9]*/cmdline").stdout.data
    return commands.count(b"sleep\x007001\x00")


def python(source, **options):
    return subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(source)],
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        **options,
    )


def killed_while_pushing(box, agent):
    """Runs an agent in a process of its own, kills that in the middle of `PUSH`, and lets the command end."""
    process = multiprocessing.get_context("fork").Process(target=agent)
    process.start()
    try:
        box = box() if callable(box) else box
        box.exec("until test -e pushes; do sleep 0.05; done", timeout=60).check()
    finally:
        process.kill()
        process.join()
    box.write_file("go", "")


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))


class Docker:
    def __init__(self, host):
        self.host = host

    def __call__(self, *arguments):
        client = shutil.which("docker", path=f"/usr/bin:{os.environ['PATH']}")
        with tempfile.TemporaryDirectory() as config:
            environment = {"DOCKER_HOST": self.host, "DOCKER_CONFIG": config}
            return subprocess.check_output([client, *arguments], env=environment, text=True).strip()

    def derive(self, image, name, *changes):
        container = self("create", image)
        self("commit", *(f"--change={change}" for change in changes), container, name)
        self("rm", container)

    def belongings(self):
        networks = self("network", "ls", "-q", "--filter", "type=custom")
        return self("ps", "-aq").split() + self("volume", "ls", "-q").split() + networks.split()
