"""Times the Python package: a line of input names a way to call, and asks for a time in seconds.

The arguments name sandboxes. Single calls go to the first, and a crowd's to all.
"""

import asyncio
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from cofferdam import AsyncSandbox, Sandbox

CALLS_PER_TURN = 9


def turn(box: Sandbox) -> float:
    times = []
    for _ in range(CALLS_PER_TURN):
        began = time.perf_counter()
        box.exec("true").check()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


async def async_turn(box: AsyncSandbox) -> float:
    times = []
    for _ in range(CALLS_PER_TURN):
        began = time.perf_counter()
        (await box.exec("true")).check()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


async def async_turns(boxes: list[AsyncSandbox]) -> None:
    await asyncio.gather(*map(async_turn, boxes))


def whole_time(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def main(names: list[str]) -> None:
    with asyncio.Runner() as runner, ThreadPoolExecutor(len(names)) as pool:
        boxes = [Sandbox.open(name) for name in names]
        async_boxes = [runner.run(AsyncSandbox.open(name)) for name in names]
        ways: dict[str, Callable[[], float]] = {
            "blocking": lambda: turn(boxes[0]),
            "awaited": lambda: runner.run(async_turn(async_boxes[0])),
            "threads": lambda: whole_time(lambda: list(pool.map(turn, boxes))),
            "tasks": lambda: whole_time(lambda: runner.run(async_turns(async_boxes))),
        }
        for line in sys.stdin:
            print(ways[line.strip()](), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
