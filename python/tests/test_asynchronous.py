import asyncio
import os

import anyio
import pytest

import cofferdam
from cofferdam import AsyncSandbox, Sandbox
from support import LONG, has_started, setup_has_begun, sleepers, wait_until

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("name", ["Sandbox", "Job", "Stream", "Forward"])
def test_both_kinds_have_the_same_methods(name):
    def public(kind):
        return {member for member in dir(getattr(cofferdam, kind)) if not member.startswith("_")}

    assert public(name) == public(f"Async{name}")


@pytest.mark.usefixtures("transport")
async def test_the_main_job():
    box = await AsyncSandbox.up("dev")
    await box.write_file("a", "text")
    async with AsyncSandbox.open("dev") as same:
        assert await same.read_file("a") == b"text"
    job = await box.start("cat a -", interactive=True)
    await job.send("!", eof=True)
    assert "".join([chunk.text async for chunk in job.follow()]) == "text!"
    with pytest.raises(FileNotFoundError):
        await box.stat("b")
    async with box.forward(80) as forward:
        (await asyncio.open_connection(*forward.address))[1].close()
    with pytest.raises(ConnectionRefusedError):
        await asyncio.open_connection(*forward.address)
    assert [status.name for status in await AsyncSandbox.list()] == ["dev"]
    await box.remove()
    assert await AsyncSandbox.list() == []


async def test_a_cancelled_call_has_ended_its_command(async_box):
    # The command ignores TERM, so the cancel has to wait for the KILL.
    task = asyncio.create_task(async_box.exec(f"trap '' TERM; {LONG}"))
    await asyncio.to_thread(wait_until, lambda: sleepers(async_box.name) == 2)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert sleepers(async_box.name) == 0


async def test_a_cancel_scope_ends_the_command_and_the_block_still_cleans_up(async_box):
    async def work():
        async with AsyncSandbox.create():
            await async_box.exec(LONG)

    async with anyio.create_task_group() as group:
        group.start_soon(work)
        await asyncio.to_thread(wait_until, lambda: has_started(async_box.name))
        group.cancel_scope.cancel()
    wait_until(lambda: sleepers(async_box.name) == 0 and len(Sandbox.list()) == 1)


async def test_a_cancelled_wait_leaves_the_job(async_box):
    job = await async_box.start(LONG)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(job.wait(), 0.1)
    assert (await job.output()).outcome == "running"


async def test_a_cancelled_create_leaves_nothing(home):
    task = asyncio.create_task(AsyncSandbox.create(setup="touch /workspace/started; sleep 7001"))
    await asyncio.to_thread(wait_until, lambda: setup_has_begun(home))
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert list(home.glob("sandboxes/*")) == []


async def test_32_sandboxes_are_driven_at_once():
    together = asyncio.Barrier(32)

    async def drive(number):
        async with AsyncSandbox.create(env={"N": number}) as box:
            await together.wait()
            return {(await box.exec("printf $N")).stdout.text for _ in range(5)}

    assert await asyncio.gather(*map(drive, range(32))) == [{str(number)} for number in range(32)]
    assert await AsyncSandbox.list() == []


@pytest.mark.parametrize("transport", ["embedded"], indirect=True)
async def test_waiting_calls_take_no_descriptors(async_box):
    before = len(os.listdir("/proc/self/fd"))
    script = "touch $N; exec flock -s gate echo $N"
    gate = await async_box.start("flock gate sh -c 'echo shut; cat'", interactive=True)
    await gate.wait(pattern="shut")
    calls = asyncio.gather(*(async_box.exec(script, env={"N": str(n)}) for n in range(100)))
    while len(await async_box.list_files()) <= 100:
        await asyncio.sleep(0.01)
    assert len(os.listdir("/proc/self/fd")) < before + 10
    await gate.send(eof=True)
    assert [int(receipt.stdout.text) for receipt in await calls] == list(range(100))


@pytest.mark.usefixtures("transport")
def test_a_handle_outlives_its_event_loop():
    box = asyncio.run(AsyncSandbox.create())
    assert asyncio.run(box.exec("echo hi")).stdout.text == "hi\n"
    asyncio.run(box.remove())


async def test_a_cancel_that_races_with_the_start_leaves_no_process(async_box):
    for step in range(20):
        task = asyncio.create_task(async_box.exec("sleep 7001"))
        await asyncio.sleep(step / 2000)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
    assert sleepers(async_box.name) == 0
