import gc
import hashlib
import json
import os
import pickle
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import PurePosixPath

import pytest

from cofferdam import CofferdamError, CommandFailedError, CommandLostError, InvalidArgumentError, Sandbox
from support import LONG, has_started, sleepers, wait_until


def test_a_script_gives_exact_bytes_and_its_status(box):
    receipt = box.exec(r"printf 'a\377'; echo é >&2; exit 3")
    assert (receipt.outcome, receipt.exit_code, receipt.sandbox) == ("exited", 3, box.name)
    assert (receipt.stdout.data, receipt.stdout.text, receipt.stdout.lossy) == (b"a\xff", "a\ufffd", True)
    assert (receipt.stderr.text, receipt.stderr.lossy, receipt.stderr.bytes) == ("é\n", False, 3)


def test_a_list_meets_no_shell(box):
    assert box.exec(["echo", "$HOME; x", PurePosixPath("/a")]).stdout.text == "$HOME; x /a\n"


def test_options_reach_the_command(box):
    receipt = box.exec("pwd; echo $A; cat", cwd="new", mkdir=True, env={"A": "1"}, input=b"\0in")
    assert receipt.stdout.data == b"/workspace/new\n1\n\0in"
    assert box.exec("cat", tty=True, input="ends\n").exit_code == 0
    assert box.exec("stty size", size=(90, 30)).stdout.text.split() == ["30", "90"]
    box.exec("cd new; B=2", in_shell="main")
    assert box.exec("echo $PWD $B", in_shell="main").stdout.text == "/workspace/new 2\n"
    cut = box.exec("printf 0123456789", max_output=4).stdout
    assert (cut.data, cut.bytes, cut.omitted, cut.omitted_at) == (b"0189", 10, 6, 2)
    assert box.exec("sleep 7001", wait=0.01).outcome == "running"


def test_an_id_runs_once(box):
    for handle in (box, Sandbox.open(box.name)):
        assert handle.exec("echo x >> count; wc -l < count", id="once").stdout.text == "1\n"


def test_a_timeout_ends_the_tree(box):
    receipt = box.exec(LONG, timeout=timedelta(milliseconds=300))
    assert (receipt.outcome, receipt.exit_code, sleepers(box.name)) == ("timed_out", None, 0)


@pytest.mark.parametrize("script", ["true", "exit 70", "kill -USR1 $$", "sleep 7001"])
@pytest.mark.parametrize("transport", ["embedded"], indirect=True)
def test_the_return_code_is_the_command_lines(box, cofferdam_command, script):
    timeout = 0.1 if "sleep" in script else 60
    receipt = box.exec(script, timeout=timeout, id="same")
    repeat = [
        cofferdam_command,
        "exec",
        box.name,
        "--json",
        "--id=same",
        f"--timeout={timeout}",
        "-c",
        script,
    ]
    done = subprocess.run(repeat, capture_output=True, check=False)
    assert (receipt.returncode, receipt.outcome) == (done.returncode, json.loads(done.stdout)["outcome"])


def test_check_raises_with_the_last_words(box):
    assert box.exec("true").check().exit_code == 0
    with pytest.raises(CommandFailedError, match="status 4.*it broke") as caught:
        box.exec("echo it broke >&2; exit 4").check()
    assert pickle.loads(pickle.dumps(caught.value)).receipt == caught.value.receipt


def test_a_lost_command_raises(box):
    with ThreadPoolExecutor() as pool:
        running = pool.submit(box.exec, LONG)
        wait_until(lambda: has_started(box.name))
        Sandbox.open(box.name).stop()
        with pytest.raises(CommandLostError) as caught:
            running.result()
    assert (caught.value.code, caught.value.ran, caught.value.receipt.outcome) == ("lost", "maybe", "lost")


@pytest.mark.parametrize(
    ("command", "options", "kind", "code"),
    [
        (["no-such-program"], {}, FileNotFoundError, "program_not_found"),
        (["/etc/passwd"], {}, PermissionError, "not_executable"),
        ("true", {"cwd": "nowhere"}, FileNotFoundError, "cwd_not_found"),
    ],
)
def test_a_command_that_cannot_start_raises(box, command, options, kind, code):
    with pytest.raises(kind) as caught:
        box.exec(command, **options)
    assert isinstance(caught.value, CofferdamError)
    assert (caught.value.code, caught.value.ran) == (code, "no")


@pytest.mark.parametrize(
    ("command", "options", "words"),
    [
        ([], {}, "empty"),
        (["echo", 1], {}, r"argv\[1\]: .*integer"),
        ("a\0b", {}, "NUL"),
        ("\udc80", {}, "Unicode"),
        ("true", {"timeout": -1}, "timeout: .*negative"),
        ("true", {"timeout": 0}, "no time"),
        ("true", {"timeout": float("nan")}, "finite"),
        ("true", {"wait": "5"}, "wait: .*number of seconds"),
        ("true", {"env": {"A": 1}}, "env.A: .*integer"),
        ("true", {"max_output": -1}, "max_output"),
        ("true", {"repair": "some"}, "repair: .*safe"),
    ],
)
def test_bad_arguments_are_named(box, command, options, words):
    with pytest.raises(InvalidArgumentError, match=words):
        box.exec(command, **options)


def test_a_mistyped_keyword_is_a_type_error(box):
    with pytest.raises(TypeError, match="Did you mean 'timeout'"):
        box.exec("true", timeuot=1)
    assert box.exec("true", timeout=1e300, wait=1e300, patience=1e300).exit_code == 0


def test_a_stream_is_whole_where_the_receipt_is_cut(box):
    stream = box.stream("seq 500000; echo done >&2", max_output=100)
    chunks = list(stream)
    joined = {name: "".join(c.text for c in chunks if c.stream == name) for name in ("stdout", "stderr")}
    assert joined == {"stdout": "".join(f"{n}\n" for n in range(1, 500001)), "stderr": "done\n"}
    assert (stream.receipt.exit_code, len(stream.receipt.stdout.data)) == (0, 100)


def test_a_stream_comes_as_it_is_written_and_splits_no_character(box):
    stream = box.stream(r"printf 'a\303'; until [ -e go ]; do sleep 0.01; done; printf '\251'")
    first = next(stream)
    with pytest.raises(RuntimeError, match="no receipt"):
        stream.receipt.check()
    box.write_file("go", "")
    assert (first.text, [chunk.text for chunk in stream]) == ("a", ["é"])
    assert first.data == b"a\xc3"


def test_closing_a_stream_ends_its_command(box):
    with box.stream(LONG) as stream:
        next(stream)
        wait_until(lambda: sleepers(box.name) == 2)
    assert (stream.receipt.outcome, sleepers(box.name)) == ("cancelled", 0)


def test_dropping_a_stream_that_floods_ends_its_command(box):
    stream = box.stream("sleep 7001 & yes")
    wait_until(lambda: sleepers(box.name) == 1)
    del stream
    gc.collect()
    wait_until(lambda: sleepers(box.name) == 0)


def test_empty_and_large_input_and_output(box):
    assert box.exec("").exit_code == box.exec("cat", input=b"").exit_code == 0
    content = os.urandom(1 << 20) * 17
    assert box.exec("md5sum", input=content).stdout.text.split()[0] == hashlib.md5(content).hexdigest()
    assert box.exec("head -c 2", input=content).stdout.data == content[:2]
    assert len(box.exec("head -c 2000000 /dev/zero").stdout.data) == 1 << 20


def test_a_repeat_says_so_and_merged_streams_keep_their_order(box):
    first, again = (box.exec("echo 1; echo 2 >&2; echo 3", id="k", merge=True) for _ in range(2))
    assert (first.replayed, again.replayed, again.stdout.text) == (False, True, "1\n2\n3\n")
    assert [box.write_file("a", "x", id="w").replayed for _ in range(2)] == [False, True]
    job = box.start("cat", interactive=True)
    assert [job.send("once", eof=True, id="s").replayed for _ in range(2)] == [False, True]
    assert job.wait().stdout.text == "once"
