import gc
import signal
import socket

import pytest

from cofferdam import CofferdamError, Sandbox
from support import LONG, sleepers


def test_a_job_is_fed_and_read_piece_by_piece(box):
    job = box.start("cat; exit 5", interactive=True)
    job.send("")
    job.send("one", key="enter")
    first = job.wait(pattern="one")
    assert (first.matched, first.outcome, first.returncode) == (True, "running", 0)
    assert [(status.id, status.outcome) for status in box.jobs()] == [(job.id, "running")]
    job.send(b"two", eof=True)
    last = Sandbox.open(box.name).job(job.id).wait(since=first)
    assert (last.exit_code, first.stdout.text + last.stdout.text) == (5, "one\ntwo")
    assert job.output(since=(1, 0)).stdout.text == "ne\ntwo"


def test_following_leaves_the_job_and_kill_ends_it(box):
    job = box.start(LONG)
    with job.follow() as stream:
        assert next(stream).text == "started\n"
    assert job.wait(wait=0.05).outcome == "running"
    assert (job.kill().outcome, sleepers(box.name)) == ("cancelled", 0)
    assert "".join(chunk.text for chunk in job.follow()) == "started\n"


def test_a_signal_is_delivered(box):
    job = box.start("trap 'exit 9' USR1; echo ready; while :; do sleep 0.01; done")
    job.wait(pattern="ready")
    job.kill(signal.SIGUSR1)
    assert job.wait().exit_code == 9


def test_a_terminal_shows_its_screen(box):
    job = box.start('printf "name? "; read name; echo "hi $name"', tty=True)
    asking = job.wait()
    assert (asking.waiting_for_input, asking.screen) == (True, "name?")
    assert (job.screen().text, job.screen().columns) == ("name?", 120)
    job.send("you", key=["enter"], secret=True)
    assert job.wait(pattern="hi you").matched
    assert not any("you" in event.details.get("command", "") for event in box.transcript())


def test_an_unknown_job_is_an_error(box):
    with pytest.raises(CofferdamError, match="job_not_found"):
        box.job("nothing").wait()


@pytest.mark.usefixtures("transport")
def test_a_forward_lasts_until_it_is_closed(docker):
    with Sandbox.create(image="localhost/busybox") as box:
        assert box.start("nc -ll -p 7000 -e echo hello").wait(port=7000).matched
        address = box.forward(7000).address
        gc.collect()
        with socket.create_connection(address) as connection:
            assert connection.makefile().readline() == "hello\n"
        with box.forward(7000) as second, pytest.raises(CofferdamError, match="could not listen"):
            box.forward(7000, local_port=second.port)
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(second.address)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(address)
