"""Streams the output of several sandboxes at once."""

import asyncio

from cofferdam import AsyncSandbox


async def count(number: int) -> None:
    async with AsyncSandbox.create(env={"NUMBER": number}) as box:
        async with box.stream('echo "$NUMBER squared is $((NUMBER * NUMBER))"') as stream:
            async for chunk in stream:
                print(chunk.text, end="")
        stream.receipt.check()


async def main() -> None:
    await asyncio.gather(*(count(number) for number in range(4)))


asyncio.run(main())
