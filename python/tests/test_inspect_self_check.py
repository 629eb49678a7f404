"""Inspect's own conformance checks, on a root and a non-root image."""

import pytest
from inspect_ai.util._sandbox import self_check
from inspect_ai.util._sandbox.registry import registry_find_sandboxenv
from inspect_ai.util._sandbox.self_check import *

pytestmark = pytest.mark.anyio

# These take a permission away from a file, which does not stop root.
NOT_FOR_ROOT = {
    "test_read_file_not_allowed",
    "test_write_text_file_without_permissions",
    "test_write_binary_file_without_permissions",
}


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module", params=["localhost/debian", "localhost/debian-agent"])
async def shared_environment(request, daemon, tmp_path_factory, anyio_backend):
    provider = registry_find_sandboxenv("cofferdam")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("COFFERDAM_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("DOCKER_HOST", daemon.host)
        environments = await provider.sample_init("self-check", request.param, {})
    yield environments["default"]
    await provider.sample_cleanup("self-check", request.param, environments, False)


@pytest.fixture
async def sandbox_env(request, shared_environment):
    is_root = (await shared_environment.exec(["id", "-u"])).stdout == "0\n"
    assert is_root == request.node.name.endswith("debian]")
    if is_root and request.node.originalname in NOT_FOR_ROOT:
        request.applymarker(
            pytest.mark.xfail(reason="root may read and write any file", raises=AssertionError)
        )
    return shared_environment


def test_there_are_50_checks():
    assert len(self_check.__all__) == 50
