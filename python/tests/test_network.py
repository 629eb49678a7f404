"""Allow-lists and secrets at the doors that the behaviour suite does not use."""

import json
import os
import re
import socket
import zipfile
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from cofferdam import CofferdamError, CommandFailedError, Endpoint, Sandbox
from support import python, unavailable, write_files

KEY = "sk-0123456789abcdef"


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        yield listener


def test_a_result_names_what_was_blocked_and_update_opens_it(transport):
    with Sandbox.create(allow={"pypi"}, secret=f"KEY={KEY}@api.test") as box:
        result = box.exec("curl -fsS https://other.test:8443; curl -fsS http://203.0.113.9")
        assert result.blocked == (
            Endpoint(host="other.test", port=8443),
            Endpoint(host="203.0.113.9", port=80),
        )
        with pytest.raises(CommandFailedError, match=r"was refused other\.test:8443, 203\.0\.113\.9:80"):
            result.check()
        status = box.update(allow=result.blocked, disallow="pypi")
        assert (status.network, status.allow) == ("allow", ("203.0.113.9:80", "other.test:8443"))
        assert status.secrets == {"KEY": ["api.test"]} and KEY not in box.exec("env").stdout.text
        assert [event.details["allowed"] for event in box.transcript() if event.event == "network"] == [
            False
        ] * 2


def test_a_fork_has_the_list_as_it_is_now(transport):
    with Sandbox.create(allow=["pypi", "old.test"]) as box:
        box.exec("true")
        box.update(allow="new.test", disallow="old.test")
        with box.fork() as fork:
            assert fork.status().allow == ("new.test", "pypi")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"allow": "pipy"}, "neither a preset nor"),
        ({"allow": True}, "neither a preset nor"),
        ({"secret": "KEY=${KEY_OF_MINE}@api.test"}, "nothing has expanded"),
        ({"secret": "KEY=hello@api.test"}, "fewer than 8 bytes"),
        ({"secret": "A@a.test,B@b.test"}, "more than one secret"),
    ],
)
def test_a_likely_slip_is_refused(options, words):
    with pytest.raises(CofferdamError, match=words):
        Sandbox.create(**options)


def test_a_job_keeps_its_network_when_python_has_gone(listener):
    port = listener.getsockname()[1]
    source = f"""
        from cofferdam import Sandbox
        box = Sandbox.up("dev", allow="127.0.0.1:{port}")
        box.exec("exec 3<>/dev/tcp/127.0.0.1/{port}; read word <&3; echo got $word >&3", detach=True)
    """
    assert python(source).communicate() == ("", "")
    with listener.accept()[0] as connection:
        connection.sendall(b"this\n")
        assert connection.makefile().readline() == "got this\n"


def test_a_tenants_container_is_not_on_the_bridge(docker, server):
    with Sandbox.create(url=server.url, image="localhost/busybox", network="on") as box:
        assert box.status().network == "public"
        assert docker("inspect", "--format={{.HostConfig.NetworkMode}}", box.status().container) == "none"
        result = box.exec("wget -qO- 172.17.0.2; wget -qO- 169.254.169.254")
        assert [host.host for host in result.blocked] == ["172.17.0.2", "169.254.169.254"]


@pytest.mark.anyio
async def test_the_readmes_model_installs_and_calls_with_a_key_that_it_cannot_print(
    docker, cofferdam_command, tmp_path
):
    if "COFFERDAM_PRIVATE_INTERNET" not in os.environ:
        unavailable("no program for a private internet is named: run scripts/test-python")
    files = tmp_path / "sites/files.pythonhosted.org"
    link = '<a href="https://files.pythonhosted.org/greet-1-py3-none-any.whl">greet</a>'
    write_files(tmp_path, {"sites/pypi.org/simple/greet/index.html": link, "project/README": ""})
    files.mkdir()
    with zipfile.ZipFile(files / "greet-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("greet.py", "print('installed')")
        wheel.writestr("greet-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: greet\nVersion: 1")
        wheel.writestr("greet-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("greet-1.dist-info/RECORD", "")

    example = re.search(
        r'\{"mcpServers".*?\}\}\}', (Path(__file__).parents[2] / "README.md").read_text(), re.DOTALL
    )[0]
    example = example.replace("python:3.13", "localhost/debian").replace("/home/me", str(tmp_path))
    settings = json.loads(example.replace("${OPENAI_API_KEY}", KEY))["mcpServers"]["sandbox"]
    server = StdioServerParameters(
        command=os.environ["COFFERDAM_PRIVATE_INTERNET"],
        args=[str(tmp_path), cofferdam_command, *settings["args"]],
        env=dict(os.environ) | settings["env"],
    )
    async with Client(server) as client:
        assert (
            "api.openai.com, pypi.org, files" in client.instructions and "placeholder" in client.instructions
        )

        async def run(command):
            return (await client.call_tool("exec", {"command": command})).content[0].text

        pip = (
            "PYTHONPATH=$(echo /usr/share/python-wheels/pip-*.whl) python3 -m pip install -q --target . greet"
        )
        assert "installed" in await run(f"{pip} && python3 greet.py")
        get = (
            'python3 -c \'import os, sys, urllib.request as u; key = os.environ["OPENAI_API_KEY"]; '
            'print(key, u.urlopen(u.Request(sys.argv[1], headers={"Authorization": key})).read())\''
        )
        assert "network blocked example.com:443. You cannot change that" in await run(
            f"{get} https://example.com"
        )
        echo = await run(f"{get} https://api.openai.com/echo")
        assert f"authorization: {'*' * len(KEY)}" in echo and KEY not in echo
