"""Harbor's own command, with its oracle agent."""

import json
import os
import subprocess
from pathlib import Path

import pytest

import cofferdam
from cofferdam import Sandbox
from support import unavailable, write_files

TEST = """\
    #!/bin/bash
    if [ "$(cat /app/answer)" = "{}" ]; then echo 1; else echo 0; fi >/logs/verifier/reward.txt
"""
COMMON = {
    "instruction.md": "Write the answer to /app/answer.",
    "task.toml": '[environment]\nmemory_mb = 256\n[environment.env]\nWORD = "a$b"',
    "environment/Dockerfile": "FROM localhost/debian\nWORKDIR /app\nRUN echo built >seed",
}
TASKS = {
    "plain": {
        "solution/solve.sh": '#!/bin/bash\necho "$(cat seed) $PWD" >/tmp/answer; cd /; rm -r /app; mkdir /app; mv /tmp/answer /app',
        "tests/test.sh": TEST.format("built /app"),
    },
    "wrong": {"solution/solve.sh": "#!/bin/bash\necho no >answer", "tests/test.sh": TEST.format("yes")},
    "listed": {
        "task.toml": '[environment]\nnetwork_mode = "allowlist"\nallowed_hosts = ["api.test"]',
        "solution/solve.sh": "#!/bin/bash\nexec 3<>/dev/tcp/other.test/80; printf 'GET / HTTP/1.0\\r\\n\\r\\n' >&3; grep -o blocked <&3 >answer",
        "tests/test.sh": TEST.format("blocked"),
    },
    "sidecar": {
        "environment/docker-compose.yaml": """
            services:
              main: {depends_on: {api: {condition: service_healthy}}}
              api:
                image: localhost/busybox
                init: true
                command: httpd -f -h /srv
                volumes: [./www:/srv:ro]
                healthcheck: {test: wget -qO- 127.0.0.1/word, interval: 100ms, retries: 100}
        """,
        "environment/www/word": "served",
        "solution/solve.sh": "#!/bin/bash\npython3 -c \"import urllib.request as r; r.urlretrieve('http://api/word', 'answer')\"",
        "tests/test.sh": TEST.format("served"),
    },
}


def test_the_oracle_gets_its_rewards(compose, tmp_path):
    harbor = Path(os.environ.get("COFFERDAM_HARBOR", "/none"))
    if not harbor.exists():
        unavailable("Harbor is not installed: run scripts/install-test-tools and scripts/test-python")
    for name, files in TASKS.items():
        write_files(tmp_path / "tasks" / name, COMMON | files)
    (tmp_path / "site").mkdir()
    (tmp_path / "site/cofferdam").symlink_to(Path(cofferdam.__file__).parent)
    offline = {"HARBOR_TELEMETRY": "off", "LITELLM_LOCAL_MODEL_COST_MAP": "True", "HOME": str(tmp_path)}
    command = [harbor, "run", "--path", "tasks", "--agent", "oracle", "--jobs-dir", "jobs"]
    finished = subprocess.run(
        [*command, "--env", "cofferdam.harbor:CofferdamEnvironment"],
        cwd=tmp_path,
        env=os.environ | offline | {"PYTHONPATH": str(tmp_path / "site")},
        capture_output=True,
        text=True,
        check=False,
    )
    results = [json.loads(path.read_text()) for path in tmp_path.glob("jobs/*/*/result.json")]
    assert [result["exception_info"] for result in results] == [None] * 4, finished.stdout + finished.stderr
    rewards = {result["task_name"]: result["verifier_result"]["rewards"]["reward"] for result in results}
    assert rewards == pytest.approx({"plain": 1, "wrong": 0, "listed": 1, "sidecar": 1})
    assert (Sandbox.list(), compose.belongings()) == ([], [])
