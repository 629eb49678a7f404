"""Times the Python package: a line of input names a way to call and a count, and asks for times in seconds.

The arguments name sandboxes. Single calls go to the first, and a crowd's to all.
"""

import asyncio
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from cofferdam import AsyncSandbox, Sandbox


def turn(box: Sandbox, count: int) -> list[float]:
    times = []
    for _ in range(count):
        began = time.perf_counter()
        box.exec("true").check()
        times.append(time.perf_counter() - began)
    return times


async def async_turn(box: AsyncSandbox, count: int) -> list[float]:
    times = []
    for _ in range(count):
        began = time.perf_counter()
        (await box.exec("true")).check()
        times.append(time.perf_counter() - began)
    return times


async def async_turns(boxes: list[AsyncSandbox], count: int) -> None:
    await asyncio.gather(*(async_turn(box, count) for box in boxes))


def whole_time(work: Callable[[], object]) -> list[float]:
    began = time.perf_counter()
    work()
    return [time.perf_counter() - began]


def main(names: list[str]) -> None:
    with asyncio.Runner() as runner, ThreadPoolExecutor(len(names)) as pool:
        boxes = [Sandbox.open(name) for name in names]
        async_boxes = [runner.run(AsyncSandbox.open(name)) for name in names]
        ways: dict[str, Callable[[int], list[float]]] = {
            "blocking": lambda count: turn(boxes[0], count),
            "awaited": lambda count: runner.run(async_turn(async_boxes[0], count)),
            "threads": lambda count: whole_time(lambda: list(pool.map(turn, boxes, [count] * len(boxes)))),
            "tasks": lambda count: whole_time(lambda: runner.run(async_turns(async_boxes, count))),
        }
        for way, count in map(str.split, sys.stdin):
            print(*ways[way](int(count)), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
