"""The `cofferdam` that the wheel installs behaves as the native program does."""

import importlib.metadata
import os
import signal
import subprocess

import pytest

import cofferdam
from support import LONG, sleepers, wait_until


@pytest.fixture
def transport():
    """The command line does not go through a server."""
    return "embedded"


def test_bytes_and_statuses_pass_through(cofferdam_command):
    done = subprocess.run(
        [cofferdam_command, "run", "-i", "-c", "cat; exit 7"],
        input=b"\xff\0",
        capture_output=True,
        check=False,
    )
    assert (done.returncode, done.stdout, done.stderr) == (7, b"\xff\0", b"")
    misused = subprocess.run([cofferdam_command, "exce"], capture_output=True, check=False, text=True)
    assert (misused.returncode, "Usage: cofferdam" in misused.stderr) == (2, True)


def test_all_versions_agree(cofferdam_command):
    version = importlib.metadata.version("cofferdam-sandbox")
    assert subprocess.check_output([cofferdam_command, "--version"], text=True).split()[-1] == version
    assert cofferdam.__version__ == version


@pytest.mark.parametrize("cause", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_command(cofferdam_command, box, cause):
    arguments = [cofferdam_command, "exec", box.name, "-c", LONG]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as program:
        wait_until(lambda: sleepers(box.name) == 2)
        program.send_signal(cause)
        assert (program.communicate()[1], program.returncode) == (b"", 128 + cause)
    assert sleepers(box.name) == 0


def test_a_closed_pipe_ends_the_command(cofferdam_command, box):
    with subprocess.Popen(
        [cofferdam_command, "exec", box.name, "--", "yes"], stdout=subprocess.PIPE
    ) as program:
        program.stdout.read(1)
        program.stdout.close()
    assert program.returncode == 128 + signal.SIGPIPE


def test_closed_streams_are_not_given_to_other_files(cofferdam_command, box):
    arguments = [cofferdam_command, "exec", box.name, "-i", "-c", "echo out; wc -c > count"]
    assert subprocess.run(arguments, preexec_fn=lambda: os.closerange(0, 2), check=False).returncode == 0
    assert box.read_file("count") == b"0\n"
