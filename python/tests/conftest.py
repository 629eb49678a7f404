import json
import os
import re
import shutil
import subprocess
import sysconfig
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from cofferdam import AsyncSandbox, Sandbox
from serving import TOKEN, Server
from support import Docker, unavailable

# On import, the frameworks would fetch a price list, and write to the home folder.
os.environ |= {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "MSWEA_GLOBAL_CONFIG_DIR": tempfile.gettempdir()}


def remove_all():
    for name in {status.group.name if status.group else status.name for status in Sandbox.list()}:
        Sandbox.open(name).remove()


@pytest.fixture(scope="session")
def cofferdam_command():
    """The `cofferdam` that the wheel installed."""
    return str(Path(sysconfig.get_path("scripts"), "cofferdam"))


@pytest.fixture(autouse=True)
def home(monkeypatch):
    """Each test has its own state folder, and can reach no engine but a private one."""
    with tempfile.TemporaryDirectory(prefix="cofferdam-") as folder:
        for name in [
            name for name in os.environ if name.startswith(("DOCKER_", "COFFERDAM_LINK", "COFFERDAM_URL"))
        ]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("COFFERDAM_HOME", folder)
        monkeypatch.setenv("DOCKER_HOST", f"unix://{folder}/no-engine.sock")
        monkeypatch.setenv("DOCKER_CONFIG", folder)
        monkeypatch.setenv("XDG_DATA_HOME", folder)
        yield Path(folder)
        remove_all()


@contextmanager
def private_docker(*arguments):
    program = os.environ.get("COFFERDAM_PRIVATE_DOCKER")
    if not program:
        unavailable("no program for a private Docker daemon is named: run scripts/test-python")
    with subprocess.Popen([program, *arguments], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        answer = json.loads(holder.stdout.readline())
        if "missing" in answer:
            unavailable(answer["missing"])
        yield Docker(answer["host"])


@pytest.fixture(scope="session")
def daemon():
    with private_docker() as docker:
        docker.derive("localhost/debian", "localhost/debian-agent", "USER agent", "WORKDIR /home/agent")
        yield docker


@pytest.fixture(scope="session")
def daemon_26():
    with private_docker("26") as docker:
        yield docker


@pytest.fixture
def compose(daemon_26, home, monkeypatch):
    """A private Docker 26, and a docker CLI that has Compose and buildx, as Inspect and Harbor need them."""
    tools = Path(os.environ.get("COFFERDAM_COMPOSE_TOOLS", ""))
    if not (tools / "docker-compose").exists():
        unavailable("Compose is not installed: run scripts/install-test-tools")
    (home / "cli-plugins").symlink_to(tools)
    monkeypatch.setenv("PATH", str(tools / "../../docker-cli/bin"), prepend=":")
    monkeypatch.setenv("DOCKER_HOST", daemon_26.host)
    return daemon_26


@pytest.fixture
def docker(daemon, home, monkeypatch):
    """A private daemon, with the images localhost/busybox, non-root, debian and debian-agent."""
    monkeypatch.setenv("DOCKER_HOST", daemon.host)
    return daemon


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=["embedded", "server"])
def transport(request, monkeypatch):
    """Runs a test twice: with the library in this process, and through a server."""
    if request.param == "embedded":
        yield request.param
        return
    # The server takes its engine from the environment that it starts in.
    for engine in {"docker", "compose"} & set(request.fixturenames):
        request.getfixturevalue(engine)
    server = request.getfixturevalue("serve")(
        "[allow]\nvolume = true\nbuild = true\ncap-add = true\nallow-setuid = true"
    )
    monkeypatch.setenv("COFFERDAM_URL", server.url)
    yield request.param
    remove_all()
    monkeypatch.delenv("COFFERDAM_URL")


@pytest.fixture
def box(transport):
    with Sandbox.create() as box:
        yield box


@pytest.fixture
async def async_box(transport):
    async with AsyncSandbox.create() as box:
        yield box


@pytest.fixture
def serve(cofferdam_command, home, monkeypatch):
    """Starts servers, and stops them at the end."""
    monkeypatch.setenv("COFFERDAM_TOKEN", TOKEN)
    servers = []

    def serve(policy="", *arguments):
        servers.append(Server(cofferdam_command, home, policy, arguments))
        return servers[-1]

    yield serve
    for server in servers:
        if server.process.returncode is None:
            assert server.stop() == 0
        assert "panicked" not in server.log_file.read_text()


@pytest.fixture
def server(serve):
    return serve()


@pytest.fixture
def api(server):
    """A client of a server that has the local sandbox `dev`."""
    with server.client() as api:
        api.up()
        yield api


@pytest.fixture
def page():
    program = shutil.which("chromium") or unavailable(
        "chromium is not on PATH: run scripts/install-test-tools"
    )
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program, args=["--disable-quic", "--no-proxy-server"]
        )
        page, errors = browser.new_context(viewport={"width": 1240, "height": 720}).new_page(), []
        page.on("pageerror", errors.append)
        page.on(
            "console",
            lambda message: errors.append(message.text) if "Content Security" in message.text else None,
        )
        is_ours = re.compile(r"(blob:)?http://(127\.0\.0\.1|\w+\.localhost):").match
        page.on("request", lambda request: is_ours(request.url) or errors.append(request.url))
        yield page
        assert errors == [] and page.evaluate("window.ran") is None
