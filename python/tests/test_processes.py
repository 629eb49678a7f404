"""Signals, exits and forks of the interpreter."""

import multiprocessing
import pickle
import signal

import pytest

from cofferdam import Sandbox
from support import LONG, has_started, python, sleepers, wait_until


@pytest.mark.parametrize(
    "call",
    ["Sandbox.open(NAME).exec(LONG)", "list(Sandbox.open(NAME).stream(LONG))", "asyncio.run(awaiting())"],
)
def test_ctrl_c_ends_the_command_and_raises(box, call):
    source = f"""
        import asyncio, signal, sys
        from cofferdam import AsyncSandbox, Sandbox
        signal.signal(signal.SIGINT, signal.default_int_handler)
        NAME, LONG = {box.name!r}, {LONG!r}
        async def awaiting():
            await (await AsyncSandbox.open(NAME)).exec(LONG)
        try:
            {call}
        except KeyboardInterrupt:
            print("interrupted", flush=True)
            sys.stdin.read()
    """
    with python(source, stdin=-1) as program:
        wait_until(lambda: sleepers(box.name) == 2)
        program.send_signal(signal.SIGINT)
        assert program.stdout.readline() == "interrupted\n"
        assert sleepers(box.name) == 0


def test_an_exit_ends_calls_and_removes_what_was_created(box, home):
    source = f"""
        import atexit, sys, threading
        from cofferdam import Sandbox
        owned = Sandbox.create()
        unread = owned.stream("yes")
        owned.forward(80)
        atexit.register(lambda: print(owned.exec("echo last").stdout.text, end=""))
        threading.Thread(target=Sandbox.open({box.name!r}).exec, args=[{LONG!r}], daemon=True).start()
        sys.stdin.read()
    """
    with python(source, stdin=-1) as program:
        wait_until(lambda: has_started(box.name))
        assert (*program.communicate(), program.returncode) == ("last\n", "", 0)
    assert (len(list(home.glob("sandboxes/*"))), sleepers(box.name)) == (1, 0)


def test_busy_daemon_threads_do_not_hold_up_an_exit(box):
    source = f"""
        import threading
        from cofferdam import Sandbox
        box, busy = Sandbox.open({box.name!r}), threading.Semaphore(0)
        def work():
            while True:
                box.exec("true")
                busy.release()
        for _ in range(8):
            threading.Thread(target=work, daemon=True).start()
        for _ in range(50):
            busy.acquire()
    """
    with python(source) as program:
        program.communicate()
    assert program.returncode == 0


@pytest.mark.usefixtures("transport")
def test_forked_children_use_the_sandbox_and_leave_it_to_its_owner():
    # The parent is in the journal as it forks, and each child leaves the block and exits in full.
    source = """
        import asyncio, os, sys, threading
        from cofferdam import AsyncSandbox, Sandbox
        async def use(name, number):
            await (await AsyncSandbox.open(name)).exec(f"echo {number} >> children")
        with Sandbox.create() as box:
            stop, stream = threading.Event(), box.stream("until [ -e go ]; do sleep 0.01; done; echo ok")
            def work():
                while not stop.is_set():
                    box.exec("true").check()
            worker = threading.Thread(target=work)
            worker.start()
            for number in range(4):
                if not (child := os.fork()):
                    try:
                        next(stream)
                    except ValueError:
                        box.exec("true").check()
                    else:
                        sys.exit("the parent's stream was read")
                    asyncio.run(use(box.name, number))
                    sys.exit()
                assert os.waitpid(child, 0)[1] == 0
            stop.set()
            worker.join()
            box.write_file("go", "")
            print(box.exec("cat children").stdout.text.split(), len(Sandbox.list()), next(stream).text, end="")
    """
    with python(source) as program:
        output, errors = program.communicate()
    assert output == "['0', '1', '2', '3'] 1 ok\n", errors


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_handle_and_its_receipts_pass_between_processes(box, method):
    with multiprocessing.get_context(method).Pool(2) as pool:
        receipts = pool.map(box.exec, ["echo 1", "echo 2"])
    assert [receipt.stdout.text for receipt in receipts] == ["1\n", "2\n"]


def test_a_copy_of_a_handle_does_not_own_the_sandbox(box):
    with pickle.loads(pickle.dumps(box)) as copy:
        copy.write_file("a", "")
    assert Sandbox.open(box.name).read_file("a") == b""
