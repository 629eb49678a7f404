"""The mini-swe-agent environment. That project publishes no suite."""

import json
import os
import subprocess
import sys

import pytest
import yaml
from minisweagent.config import builtin_config_dir
from minisweagent.environments import get_environment
from minisweagent.exceptions import Submitted
from minisweagent.models.test_models import make_output

from cofferdam import CofferdamError, Sandbox

NAME = "cofferdam.mini_swe_agent.CofferdamEnvironment"


def test_it_answers_as_the_docker_environment_does(docker, transport, monkeypatch):
    monkeypatch.setenv("PASSED", "on")
    config = {
        "image": "localhost/debian",
        "cwd": "/testbed",
        "env": {"A": "1"},
        "forward_env": ["PASSED", "UNSET"],
    }
    ours, theirs = (get_environment(config | {"environment_class": kind}) for kind in (NAME, "docker"))
    try:
        for command in [
            "pwd; echo $A $PASSED",
            "echo no >&2; exit 3",
            "printf '\\377'",
            "absent",
            "shopt login_shell",
        ]:
            assert ours.execute({"command": command}) == theirs.execute({"command": command})
    finally:
        docker("rm", "--force", theirs.container_id)
        theirs.container_id = None
    late = ours.execute({"command": "echo begun; sleep 100"}, timeout=1)
    assert (late["output"], late["returncode"], late["extra"]["exception_type"]) == (
        "begun\n",
        -1,
        "TimeoutExpired",
    )
    with pytest.raises(Submitted) as submitted:
        ours.execute({"command": "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT; echo patch"})
    assert submitted.value.messages[0]["content"] == "patch\n"
    ours.cleanup()
    assert Sandbox.list() == []


@pytest.mark.parametrize(("id", "expected"), [("call_0", "2\n"), ("call_Xk3Fq9ZpLm2RtY7vBw1NcD5e", "1\n")])
def test_only_a_unique_id_gives_the_first_result(id, expected):
    environment = get_environment(
        {"environment_class": NAME, "secret": "KEY=a-value-that-is-secret@api.test"}
    )
    action = {"command": "echo >> runs; wc -l < runs", "tool_call_id": id}
    assert [environment.execute(action)["output"] for _ in range(2)] == ["1\n", expected]
    assert "a-value" not in json.dumps([environment.serialize(), environment.get_template_vars()])
    with pytest.raises(CofferdamError, match="sandbox option"):
        get_environment({"environment_class": NAME, "run_args": ["--memory=1g"]})


def test_its_swebench_runner_uses_each_instances_image(docker, tmp_path):
    instance = {"instance_id": "birds-1", "problem_statement": "Name one.", "image_name": "localhost/debian"}
    (tmp_path / "data").mkdir()
    (tmp_path / "data/test.jsonl").write_text(json.dumps(instance))
    submit = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT; pwd"
    config = yaml.safe_load((builtin_config_dir / "benchmarks/swebench.yaml").read_text())
    config["model"] = {"model_class": "deterministic", "model_name": "scripted"}
    config["model"]["outputs"] = [make_output("", [{"command": submit}])]
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    arguments = ["--subset", "data", "--split", "test", "--config", "config.yaml", "--output", "out"]
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    command = [sys.executable, "-m", "cofferdam.mini_swe_agent", "swebench", *arguments]
    subprocess.run(command, cwd=tmp_path, env=os.environ | offline, check=True)
    assert json.loads((tmp_path / "out/preds.json").read_text())["birds-1"]["model_patch"] == "/testbed\n"
    assert "cofferdam" in (tmp_path / "out/birds-1/birds-1.traj.json").read_text()
    assert docker.belongings() == []
