"""Times SWE-ReX: a line of input names one of its calls, and asks for a median in seconds."""

import asyncio
import os
import secrets
import socket
import statistics
import subprocess
import sys
import tempfile
import time

from swerex.runtime.abstract import BashAction, Command, CreateBashSessionRequest
from swerex.runtime.remote import RemoteRuntime

LOOPBACK = "127.0.0.1"
CALLS_PER_TURN = 9
CONNECTIONS = 16


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])


async def time_call(runtime: RemoteRuntime, call: str) -> float:
    began = time.perf_counter()
    # Both raise unless the exit code is 0.
    if call == "execute":
        await runtime.execute(Command(command="true", shell=True, check=True))
    else:
        await runtime.run_in_session(BashAction(command="true"))
    return time.perf_counter() - began


async def time_crowd(runtime: RemoteRuntime) -> float:
    """The time for each call, with several under way."""

    async def drive() -> None:
        for _ in range(CALLS_PER_TURN):
            await time_call(runtime, "execute")

    began = time.perf_counter()
    await asyncio.gather(*(drive() for _ in range(CONNECTIONS)))
    return (time.perf_counter() - began) / (CONNECTIONS * CALLS_PER_TURN)


async def answer(port: int, token: str) -> None:
    runtime = RemoteRuntime(host=f"http://{LOOPBACK}", port=port, auth_token=token)
    await runtime.wait_until_alive(timeout=20)
    await runtime.create_session(CreateBashSessionRequest())
    for line in sys.stdin:
        if (call := line.strip()) == "crowd":
            times = [await time_crowd(runtime)]
        else:
            times = [await time_call(runtime, call) for _ in range(CALLS_PER_TURN)]
        print(statistics.median(times), flush=True)
    await runtime.close()


def main() -> None:
    port, token = free_port(), secrets.token_hex()
    options = [f"--host={LOOPBACK}", f"--port={port}", f"--auth-token={token}"]
    with (
        # Its shell must not read the user's start-up files or write their history.
        tempfile.TemporaryDirectory() as home,
        subprocess.Popen(
            [sys.executable, "-I", "-m", "swerex.server", *options],
            env={"HOME": home, "PATH": os.environ["PATH"]},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        ) as server,
    ):
        try:
            asyncio.run(answer(port, token))
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
