import gc
import inspect
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from cofferdam import CofferdamError, InvalidArgumentError, Sandbox
from support import python, wait_until


def names(**options):
    return [status.name for status in Sandbox.list(**options)]


@pytest.mark.usefixtures("transport")
def test_only_a_created_sandbox_ends_with_its_block():
    with Sandbox.create() as created, Sandbox.up("dev", label={"team": "a"}) as named:
        named.write_file("kept", "yes")
    with Sandbox.open("dev") as opened:
        assert opened.read_file("kept") == b"yes"
    assert (names(), names(label={"team": "a"}), names(label="team=b")) == (["dev"], ["dev"], [])
    with pytest.raises(CofferdamError, match="sandbox_not_found"):
        created.exec("true")
    with pytest.raises(CofferdamError, match='Did you mean "dev"'):
        Sandbox.open("deb")


@pytest.mark.usefixtures("transport")
def test_a_created_sandbox_goes_with_its_last_handle(home):
    job = Sandbox.create().start("cat", interactive=True)
    gc.collect()
    job.send("still here", eof=True)
    assert job.wait().stdout.text == "still here"
    del job
    wait_until(lambda: not list(home.glob("sandboxes/*")))


@pytest.mark.usefixtures("transport")
def test_up_is_repeatable_and_recreates_only_when_asked():
    Sandbox.up("dev", env={"A": "1"}).write_file("kept", "yes")
    assert Sandbox.up("dev", env=["A=1"]).exec("echo $A").stdout.text == "1\n"
    with pytest.raises(CofferdamError, match="spec_conflict"):
        Sandbox.up("dev", env={"A": "2"})
    assert Sandbox.up("dev", env={"A": "2"}, recreate=True).exec("echo $A; cat kept").stdout.text == "2\nyes"


@pytest.mark.usefixtures("transport")
def test_options_are_written_as_python_would(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("shared").mkdir()
    Path("shared/seen").write_text("seen")
    Path("variables").write_text("A=file\nB=file\n")
    Path("box.toml").write_text('workdir = "/toml"\n')
    with Sandbox.create(
        file=Path("box.toml"),
        env={"A": 1},
        env_file=Path("variables"),
        volume={Path("shared"): "/shared:ro"},
        interpreter=["env", "C=two words", "sh", "-c"],
        service=["true", "sleep 7001"],
        pids_limit=100,
        ttl=timedelta(hours=1),
        allow_setuid=False,
        image=None,
    ) as box:
        assert (
            box.exec('echo $PWD $A $B "$C" $(cat /shared/seen)').stdout.text
            == "/toml 1 file two words seen\n"
        )
        status = box.status()
        assert (status.backend, status.expires - status.created) == ("local", timedelta(hours=1))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"imgae": "x"}, 'Did you mean "image"'),
        ({"starttimeout": 5}, 'Did you mean "start_timeout"'),
        ({"memory": "lots"}, "memory"),
        ({"setup": ["one", "two"]}, "setup takes one value"),
        ({"workdir": object()}, "workdir cannot be of type object"),
    ],
)
@pytest.mark.usefixtures("transport")
def test_bad_options_make_nothing(options, words):
    with pytest.raises(InvalidArgumentError, match=words):
        Sandbox.create(**options)
    assert names() == []


def test_a_missing_engine_is_an_error_with_a_remedy():
    with pytest.raises(CofferdamError, match="backend_unreachable") as caught:
        Sandbox.create(image="localhost/busybox", patience=0.1)
    assert caught.value.retryable


def test_an_update_ends_no_process(box):
    job = box.start("cat", interactive=True)
    assert box.update(ttl=3600, label={"a": "1", "b": "2"}).expires is not None
    status = box.update(ttl="none", remove_label="a")
    assert (status.expires, status.labels) == (None, {"b": "2"})
    job.send("alive", eof=True)
    assert job.wait().stdout.text == "alive"


def test_a_stopped_sandbox_wakes(box):
    box.stop()
    assert box.status().state == "stopped"
    assert [repair.action for repair in box.mkdir("a").repairs] == ["restarted"]


@pytest.mark.usefixtures("transport")
def test_a_removed_container_is_repaired_and_that_is_told(docker, caplog):
    with Sandbox.create(image="localhost/busybox") as box:
        before = box.write_file("kept", "yes")
        docker("rm", "-f", box.status().container)
        with pytest.raises(CofferdamError, match="sandbox_gone"):
            Sandbox.open(box.name, repair="safe").exec("true")
        receipt = box.exec("cat kept")
    assert (receipt.stdout.text, receipt.generation) == ("yes", before.generation + 1)
    assert (receipt.repairs[0].action, receipt.repairs[0].lost[0]) == ("recreated", "processes")
    assert f"{box.name}: recreated: the container was removed" in caplog.text
    assert docker.belongings() == []


@pytest.mark.usefixtures("transport")
def test_the_transcript_outlives_the_sandbox():
    with Sandbox.create() as box:
        box.exec("echo hi", label={"step": "1"}, message="greeting")
    events = box.transcript()
    assert [event.event for event in events] == ["up", "call", "result", "removed"]
    call, result = box.transcript(label={"step": "1"})
    assert (call.details["message"], result.details["stdout"]["text"]) == ("greeting", "hi\n")
    assert box.transcript(after=result.seq) == events[-1:]
    assert box.transcript(since=datetime.now(UTC) + timedelta(hours=1)) == []


@pytest.mark.usefixtures("transport")
def test_32_sandboxes_are_driven_from_threads():
    together = threading.Barrier(32, timeout=60)

    def drive(number):
        with Sandbox.create() as box:
            box.write_file("number", str(number))
            together.wait()
            return {box.exec("cat number").stdout.text for _ in range(5)}

    with ThreadPoolExecutor(32) as pool:
        assert list(pool.map(drive, range(32))) == [{str(number)} for number in range(32)]
    assert names() == []


def test_threads_share_a_handle_and_a_waiting_call_holds_no_lock(box):
    box.exec("mkfifo pipe").check()
    with ThreadPoolExecutor() as pool:
        ends = [pool.submit(box.exec, script) for script in ("cat pipe", "echo through > pipe")]
        assert [end.result().stdout.text for end in ends] == ["through\n", ""]


def test_methods_describe_themselves(box):
    assert list(inspect.signature(box.write_file).parameters) == ["path", "content", "options"]
    assert "in_shell" in box.exec.__doc__
    with pytest.raises(TypeError, match=r"Sandbox.create\(\)"):
        Sandbox()


def test_status_has_the_published_ports(docker):
    with Sandbox.create(image="localhost/busybox", network="on", publish=["80"]) as box:
        status = box.status()
        (port,) = status.ports
        assert (port.port, port.protocol, status.caveat) == (80, "tcp", None)
        assert docker("port", status.container, "80") == f"{port.host_address}:{port.host_port}"


def test_many_sandboxes_work_in_a_process_that_starts_with_few_descriptors(transport):
    source = """
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
        from concurrent.futures import ThreadPoolExecutor
        from cofferdam import Sandbox
        boxes = list(ThreadPoolExecutor(16).map(lambda _: Sandbox.create(), range(32)))
        print(sum(box.exec("true").exit_code == 0 for box in boxes))
    """
    assert python(source).communicate() == ("32\n", "")
