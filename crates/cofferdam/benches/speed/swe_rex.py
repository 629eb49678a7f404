"""Times SWE-ReX: a line of input names one of its calls and a count, and asks for times in seconds.

With a container and an image as arguments, its server runs in that container, and `deploy` starts one of that image.
"""

import asyncio
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time

from swerex.deployment.docker import DockerDeployment
from swerex.runtime.abstract import BashAction, Command, CreateBashSessionRequest
from swerex.runtime.remote import RemoteRuntime

LOOPBACK = "127.0.0.1"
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


async def time_crowd(runtime: RemoteRuntime, calls_each: int) -> float:
    """The time for each call, with several under way."""

    async def drive() -> None:
        for _ in range(calls_each):
            await time_call(runtime, "execute")

    began = time.perf_counter()
    await asyncio.gather(*(drive() for _ in range(CONNECTIONS)))
    return (time.perf_counter() - began) / (CONNECTIONS * calls_each)


async def time_deployment(image: str) -> float:
    deployment = DockerDeployment(image=image, pull="never")
    began = time.perf_counter()
    await deployment.start()
    await time_call(deployment.runtime, "execute")
    taken = time.perf_counter() - began
    await deployment.stop()
    return taken


async def answer(port: int, token: str, image: str | None) -> None:
    runtime = RemoteRuntime(host=f"http://{LOOPBACK}", port=port, auth_token=token)
    await runtime.wait_until_alive(timeout=20)
    if image is None:
        await runtime.create_session(CreateBashSessionRequest())
    for call, count in map(str.split, sys.stdin):
        if call == "crowd":
            times = [await time_crowd(runtime, int(count))]
        elif call == "deploy" and image:
            times = [await time_deployment(image)]
        else:
            times = [await time_call(runtime, call) for _ in range(int(count))]
        print(*times, flush=True)
    await runtime.close()


def main(container: str | None = None, image: str | None = None) -> None:
    port, token = free_port(), secrets.token_hex()
    options = [f"--host={LOOPBACK}", f"--port={port}", f"--auth-token={token}"]
    if container is not None:
        # It goes with the container.
        subprocess.run(["docker", "exec", "--detach", container, "swerex-remote", *options], check=True)
        asyncio.run(answer(port, token, image))
        return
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
            asyncio.run(answer(port, token, None))
        finally:
            server.terminate()


if __name__ == "__main__":
    main(*sys.argv[1:])
