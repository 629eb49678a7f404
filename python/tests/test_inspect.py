import subprocess
import sys

import anyio
import pytest
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.log import read_eval_log
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, solver, use_tools
from inspect_ai.tool import bash, bash_session, text_editor
from inspect_ai.util import OutputLimitExceededError, SandboxEnvironmentSpec, SandboxTimeoutError, sandbox
from inspect_ai.util._sandbox.limits import override_max_exec_output_size

from cofferdam import CofferdamError, Sandbox
from cofferdam.inspect_ai import CofferdamConfig, CofferdamSandboxEnvironment
from support import python, setup_has_begun, wait_until


def obedient(messages, tools, tool_choice, config):
    """Runs its input with bash, and answers with the output."""
    if messages[-1].role == "user":
        output = ModelOutput.for_tool_call("mockllm/model", "bash", {"command": messages[-1].text})
    else:
        output = ModelOutput.from_content("mockllm/model", messages[-1].text)
    # Or the mock would fetch a tokenizer.
    output.usage = ModelUsage()
    return output


@pytest.fixture
def run(tmp_path):
    def run(samples, config=None, first=(), **options):
        task = Task(
            dataset=samples,
            solver=[*first, use_tools(bash(timeout=60)), generate()],
            scorer=includes(),
            sandbox=SandboxEnvironmentSpec("cofferdam", config),
        )
        model = get_model("mockllm/model", custom_outputs=obedient)
        [log] = eval(task, model=model, display="none", log_dir=str(tmp_path), **options)
        return log

    return run


@solver
def meet(count):
    """Holds each sample until `count` of them have a sandbox."""
    arrived = []

    async def solve(state, generate):
        arrived.append(state.sample_id)
        with anyio.fail_after(90):
            while len(arrived) < count:
                await anyio.sleep(0.01)
        return state

    return solve


@solver
def break_container(docker, *how):
    async def solve(state, generate):
        docker(*how, (await sandbox().connection()).container)
        return state

    return solve


def test_an_eval_runs_16_samples_at_a_time_and_leaves_nothing(docker, home, run):
    samples = [
        Sample(
            input="sleep 7001 >/dev/null 2>&1 & echo $GREETING $(cat given made) $(ls | wc -l)",
            target=f"hello file{number}setup 2",
            files={"given": f"file{number}"},
            setup="echo setup > made",
        )
        for number in range(20)
    ]
    config = CofferdamConfig(image="localhost/debian", env={"GREETING": "hello"})
    log = run(samples, config, [meet(16)], max_samples=16)
    assert log.status == "success", log.error
    assert [sample.scores["includes"].value for sample in log.samples] == ["C"] * 20
    assert (docker.belongings(), list(home.glob("sandboxes/*")), Sandbox.list()) == ([], [], [])
    assert read_eval_log(log.location, header_only=True).eval.sandbox.config == config


@pytest.mark.parametrize("image", ["localhost/debian", "localhost/debian-agent"])
def test_the_tools_that_inspect_injects_work(docker, run, image):
    @solver
    def use_them():
        async def solve(state, generate):
            await text_editor()(command="create", path="/tmp/note", file_text="written")
            state.metadata["shown"] = await bash_session()(action="type_submit", input="cat /tmp/note")
            return state

        return solve

    [sample] = run([Sample(input="true", target="")], image, [use_them()]).samples
    assert sample.error is None
    assert "written" in sample.metadata["shown"]


def test_a_sample_that_runs_out_of_time_leaves_nothing(home, run):
    [sample] = run([Sample(input="sleep 7001", target="")], time_limit=1).samples
    assert (sample.limit.type, list(home.glob("sandboxes/*"))) == ("time", [])


def test_a_settings_file_beside_the_task_is_found(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cofferdam.toml").write_text('env = ["WORD=found"]')
    assert run([Sample(input="echo $WORD", target="found")]).samples[0].scores["includes"].value == "C"


def test_a_killed_eval_leaves_nothing(transport, home, tmp_path):
    evaluation = python(
        """
        import time
        from inspect_ai import Task, eval
        from inspect_ai.dataset import Sample
        from inspect_ai.solver import solver

        @solver
        def stay():
            async def solve(state, generate):
                print("made", flush=True)
                time.sleep(7001)
            return solve

        eval(Task([Sample("")], solver=stay(), sandbox="cofferdam"), model="mockllm/model", display="none")
        """,
        cwd=tmp_path,
    )
    assert evaluation.stdout.readline() == "made\n" and len(Sandbox.list()) == 1
    evaluation.kill()
    evaluation.communicate()
    wait_until(lambda: not Sandbox.list() and not list(home.glob("sandboxes/*")))


def test_a_repair_that_loses_nothing_is_made(docker, run):
    log = run(
        [Sample(input="echo fine", target="fine")], "localhost/debian", [break_container(docker, "pause")]
    )
    assert log.samples[0].scores["includes"].value == "C"


@pytest.mark.parametrize("settings", ["", 'Repair = "all"'])
def test_a_fault_fails_the_sample_unless_repairs_are_widened(docker, run, tmp_path, settings):
    (tmp_path / "box.toml").write_text(f'image = "localhost/debian"\n{settings}')
    removal = [break_container(docker, "rm", "-f")]
    [sample] = run([Sample(input="echo fine", target="fine")], str(tmp_path / "box.toml"), removal).samples
    if settings:
        assert sample.scores["includes"].value == "C"
    else:
        assert "sandbox_gone" in sample.error.traceback
        assert not sample.scores
    assert docker.belongings() == []


def test_sandboxes_are_kept_on_request_and_cleaned_up_later(run):
    Sandbox.up("mine")
    run([Sample(input="echo kept > note", target="")], sandbox_cleanup=False)
    [kept] = Sandbox.list(label="inspect-sample=1")
    assert Sandbox.open(kept.name).read_file("note") == b"kept\n"
    subprocess.run(
        [sys.executable, "-m", "inspect_ai._cli.main", "sandbox", "cleanup", "cofferdam"], check=True
    )
    assert [status.name for status in Sandbox.list()] == ["mine"]


@pytest.mark.anyio
async def test_the_agents_mistakes_are_results_or_errors_that_inspect_shows_it(async_box):
    environment = CofferdamSandboxEnvironment(async_box)
    assert (await environment.exec(["no-such-program"])).returncode == 127
    assert "nowhere" in (await environment.exec(["true"], cwd="nowhere")).stderr
    assert not (await environment.exec(["sh", "-c", "#" * 200_000])).success
    with pytest.raises(FileNotFoundError):
        await environment.read_file("~/a")
    with pytest.raises(SandboxTimeoutError) as late:
        await environment.exec(["sh", "-c", "echo so far; sleep 7001"], timeout=1)
    assert (late.value.reason, late.value.truncated_output) == ("command", "so far\n")
    with override_max_exec_output_size(10), pytest.raises(OutputLimitExceededError):
        await environment.exec(["seq", "100"])


@pytest.mark.anyio
async def test_a_sandbox_that_was_half_made_goes_with_its_task(home):
    config = CofferdamConfig(setup="touch /workspace/started; sleep 7001")
    async with anyio.create_task_group() as group:
        group.start_soon(CofferdamSandboxEnvironment.sample_init, "task", config, {})
        await anyio.to_thread.run_sync(wait_until, lambda: setup_has_begun(home))
        group.cancel_scope.cancel()
    await CofferdamSandboxEnvironment.task_cleanup("task", config, True)
    assert list(home.glob("sandboxes/*")) == []


@pytest.mark.anyio
async def test_a_bad_configuration_is_refused():
    with pytest.raises(ValueError, match="compose.yaml cannot be read"):
        await CofferdamSandboxEnvironment.sample_init("task", "compose.yaml", {})
    with pytest.raises(CofferdamError, match='Did you mean "memory"'):
        await CofferdamSandboxEnvironment.sample_init("task", CofferdamConfig(memroy="1g"), {})


@pytest.mark.parametrize("transport", ["server"], indirect=True)
def test_an_eval_runs_through_a_server(transport, home, run):
    samples = [Sample(input="cat given", target=f"file{n}", files={"given": f"file{n}"}) for n in range(3)]
    log = run(samples)
    assert [sample.scores["includes"].value for sample in log.samples] == ["C"] * 3
    assert "/exec" in (home / "server.log").read_text() and Sandbox.list() == []
    with pytest.raises(ValueError, match="COFFERDAM_TOKEN"):
        CofferdamConfig(token="secret")
