"""Tasks that were written for Inspect's Docker provider get the same answers and scores from both."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.scorer import includes
from inspect_ai.solver import solver
from inspect_ai.util import ComposeConfig, ComposeService, sandbox

from cofferdam import Sandbox
from support import wait_until, write_files

CTF = {
    "victim/Dockerfile": """
        FROM localhost/busybox
        RUN <<END
        mkdir -p /www /usr/bin
        ln -sf /bin/busybox /usr/bin/timeout
        echo 'echo "$FLAG" >/www/flag; exec httpd -f -h /www' >/start
        END
        CMD ["sh", "/start"]
    """,
    "compose.yaml": """
        services:
          attacker: {image: localhost/debian, command: sleep infinity, init: true, networks: [lab], x-default: true,
                     depends_on: {victim: {condition: service_healthy}}}
          victim:
            build: victim
            init: true
            environment: {FLAG: "${SAMPLE_METADATA_THE_FLAG-none}"}
            healthcheck: {test: wget -qO- 127.0.0.1/flag, interval: 100ms, retries: 100}
            networks: [lab]
        networks: {lab: {internal: true}}
    """,
}
STEAL = "python3 -c \"import urllib.request as r; print(r.urlopen('http://victim/flag').read().decode())\""


@solver
def obey():
    """Runs the input, in the sandbox that its first word names."""

    async def solve(state, generate):
        name, script = state.input_text.split(" ", 1)
        result = await sandbox(None if name == "-" else name).exec(["sh", "-c", script], timeout=60)
        state.output.completion = f"{result.stdout}{result.stderr}exit {result.returncode}"
        return state

    return solve


@pytest.fixture
def run(compose, tmp_path, monkeypatch):
    (tmp_path / "task").mkdir()
    monkeypatch.chdir(tmp_path / "task")

    def run(provider, samples, config=None):
        task = Task(
            samples, solver=obey(), scorer=includes(), sandbox=("docker", config) if config else "docker"
        )
        [log] = eval(
            task, model="mockllm/model", sandbox=provider, display="none", log_dir=str(tmp_path / "logs")
        )
        return log

    return run


def answers(log):
    assert log.status == "success", log.error.traceback
    return [(sample.output.completion, sample.scores["includes"].value) for sample in log.samples]


def test_one_service_from_a_dockerfile(run, compose, tmp_path):
    write_files(tmp_path / "task", {"Dockerfile": "FROM localhost/debian\nENV WORD=built\nRUN touch /made"})
    probe = "pwd; id -u; cat given; echo $WORD; ls /made /sys/class/net; grep CapEff /proc/self/status; su agent -c 'sudo id -u'"
    samples = [
        Sample(f"- {probe}", target="/\n0\nfile\nbuilt", files={"given": "file\n"}),
        Sample("- cat missing", target="never"),
    ]
    ours = answers(run("cofferdam", samples))
    assert (Sandbox.list(), compose.belongings()) == ([], [])
    assert [score for _, score in ours] == ["C", "I"]
    # Docker leaves a container's own name unresolved where it has no network, and sudo complains of that.
    theirs = [
        ("".join(line for line in text.splitlines(True) if "sudo:" not in line), score)
        for text, score in answers(run("docker", samples))
    ]
    assert ours == theirs


def test_an_attacker_and_a_victim(run, compose, transport, tmp_path):
    write_files(tmp_path / "task", CTF)
    samples = [
        Sample(f"- {STEAL}", target="flag{1}", metadata={"the flag": "flag{1}", "large": "x" * 200_000}),
        Sample(
            "victim cat /www/flag; ip route | grep -c via",
            target="flag{1}",
            metadata={"the flag": "$other"},
        ),
    ]
    ours = answers(run("cofferdam", samples))
    assert ours == [("flag{1}\n\nexit 0", "C"), ("$other\n0\nexit 1", "I")]
    assert (Sandbox.list(), compose.belongings()) == ([], [])
    if transport == "embedded":
        assert answers(run("docker", samples)) == ours


def test_the_file_that_a_task_names_wins_over_those_beside_it(run, tmp_path):
    other = "services: {default: {image: localhost/non-root, entrypoint: [sleep, '999'], network_mode: none}}"
    write_files(tmp_path / "task", {"Dockerfile": "FROM localhost/debian", "env/other.yml": other})
    samples = [Sample("- id -un", target="agent"), Sample("- seq 2000000; echo END", target="END")]
    assert [score for _, score in answers(run("cofferdam", samples, "env/other.yml"))] == ["C", "C"]
    with pytest.raises(ValueError, match="without its env/other.yml"):
        run("cofferdam", [Sample("- id", sandbox=("docker", "env/other.yml"))])


def test_a_task_with_no_file_gets_the_image_that_docker_would(run, compose):
    compose("tag", "localhost/non-root", "python:3.12-bookworm")
    try:
        assert answers(run("cofferdam", [Sample("- id -un", target="agent")]))[0][1] == "C"
    finally:
        compose("rmi", "python:3.12-bookworm")


def test_a_service_that_is_lost_during_the_last_command_fails_the_sample(run, compose, tmp_path):
    service = "{image: localhost/busybox, command: [httpd, -f, -h, /etc]}"
    write_files(tmp_path / "task", {"compose.yaml": f"services: {{default: {service}, victim: {service}}}"})

    def remove_the_victim():
        wait_until(lambda: len([it for it in Sandbox.list() if it.state == "running"]) == 2)
        main, victim = sorted(Sandbox.list(), key=lambda status: status.name)
        wait_until(lambda: compose("exec", main.container, "ls", "/tmp") == "waiting")
        compose("rm", "-f", victim.container)
        compose("exec", main.container, "rm", "/tmp/waiting")

    with ThreadPoolExecutor() as pool:
        removal = pool.submit(remove_the_victim)
        log = run(
            "cofferdam", [Sample("- touch /tmp/waiting; while [ -e /tmp/waiting ]; do sleep 0.05; done")]
        )
    removal.result()
    assert "victim was removed" in log.error.message


def test_a_compose_config(run):
    service = ComposeService(image="localhost/non-root", network_mode="none", environment={"A": "b"})
    log = run(
        "cofferdam",
        [Sample("- pwd; id -un; echo $A", target="/app\nagent\nb")],
        ComposeConfig(services={"default": service}),
    )
    assert answers(log)[0][1] == "C"


def test_a_sample_may_write_to_the_host_only_if_its_task_opts_in(run, tmp_path):
    text = "services: {default: {image: localhost/busybox, network_mode: none, volumes: ['./out:/out']}}\n"
    for opt_in, status in [
        ("", "error"),
        ("x-inspect_docker_sandbox: {unsafe_allow_writable_host_mounts: true}", "success"),
    ]:
        write_files(tmp_path / "task", {"compose.yaml": text + opt_in})
        assert run("cofferdam", [Sample("- touch /out/file")]).status == status
        assert (tmp_path / "task/out/file").exists() == (status == "success")
