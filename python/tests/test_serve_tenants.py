"""Tokens, and what the policy lets a tenant have."""

import json
import re
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from serving import TOKEN, ok, refused
from support import wait_until


def operations(api):
    """Every route of the description, aimed at `dev` and its job."""
    for path, methods in ok(api.get("/openapi.json"))["paths"].items():
        for method, operation in methods.items():
            query = {
                part["name"]: "a"
                for part in operation.get("parameters", [])
                if part.get("required") and part["in"] == "query"
            }
            yield method.upper(), path.format(name="dev", id="j", port=80, call=1, seq=2), query


def test_no_route_answers_without_a_token_or_to_another_tenant(server, api):
    api.exec("echo private > a", id="j")
    routes, other, before = list(operations(api)), server.tenant("other"), api.log()
    assert len(routes) > 25
    for method, path, query in [*routes, ("GET", "/nope", {}), ("PATCH", "/v1/sandboxes", {})]:
        for headers in [{}, {"Authorization": "Bearer wrong"}, {"Authorization": f"Basic {TOKEN}"}]:
            response = httpx.request(
                method, server.url + path, params=query, headers=headers, trust_env=False
            )
            assert response.status_code == (200 if path == "/healthz" else 401), (method, path)
    for method, path, query in routes:
        if "/dev" in path and (method, path) != ("PUT", "/v1/sandboxes/dev"):
            refused(other.request(method, path, params=query), 404, "sandbox_not_found")
    assert ok(other.get("/v1/sandboxes")) == [] and "dev" not in other.get("/v1/sandboxes/dew").text
    assert ok(other.get("/v1/overview", params={"removed": True})) == []
    assert not re.search("dev|default|other\\.", other.get("/metrics").text)
    other.up()
    assert other.sh("ls") == "" and "private" not in str(other.log())
    refused(other.tool("job", action="output", id="j"), 404, "job_not_found")
    theirs = ok(api.get("/v1/sandboxes/dev/history"))["items"][-1]["seq"]
    refused(other.get(f"/v1/sandboxes/dev/history/{theirs}"), 404, "job_not_found")
    assert ok(other.get("/v1/sandboxes/dev/history", params={"search": "private"}))["items"] == []
    ok(other.delete("/v1/sandboxes/dev"))
    assert api.log() == before and api.sh("cat a") == "private"


def test_the_first_token_is_shown_once_kept_hashed_and_revocable(serve, home, monkeypatch):
    monkeypatch.delenv("COFFERDAM_TOKEN")
    server = serve()
    token = server.greeting["token"]
    server.stop()
    server.start()
    assert server.greeting["token"] is None and server.url.startswith("http://127.0.0.1:")
    api = server.client(token)
    api.up(env={"KEY": "hidden-value"})
    api.exec("echo hidden-command")
    api.put("/v1/sandboxes/dev/files", params={"path": "hidden-path"}, content=b"hidden-content")
    stream = api.events("dev/log")
    next(stream)
    server.token = token
    with server.raw("PUT /v1/sandboxes/dev/files?path=a", "Content-Length: 9\r\n", b"a") as upload:
        wait_until(lambda: "write /workspace/a" in str(api.log()))
        server.cli("token", "revoke", server.cli("token", "ls")[0]["id"])
        assert upload.recv(12) == b"HTTP/1.1 409"
    refused(api.get("/v1/sandboxes"), 401, "unauthorized")
    assert "end" not in [kind for kind, *_ in stream]
    server.stop()
    assert not any(token.encode() in file.read_bytes() for file in home.iterdir() if file.is_file())
    log = server.log_file.read_text()
    assert "hidden" not in log and '"route":"/v1/sandboxes/{name}/files","tenant":"default"' in log
    server.start()
    assert server.greeting["token"] is None


def test_by_default_nothing_of_the_server_can_be_reached(server, home):
    api, image = server.client(), {"image": "localhost/busybox"}
    requests = [
        {"volume": [f"{home}:/host:ro"]},
        {"Volume": "named:/data", **image},
        {"env_file": str(home / "policy.toml")},
        {"env-file": "/no/such/file"},
        {"env": ["COFFERDAM_TOKEN"]},
        {"publish": "80", "network": "on", **image},
        {"container": "theirs"},
        {"ssh": "localhost"},
        {"ssh_config": "/no/such/file", **image},
        {"kubernetes": True, **image},
        {"network": "HOST", **image},
        {"network": "bridge", **image},
        {"allow": "127.0.0.1:8000"},
        {"cap_add": ["SYS_ADMIN"], **image},
        {"allow_setuid": "yes", **image},
        {"runtime": "runc", **image},
        {"pids_limit": 4_000_000},
    ]
    for options in requests:
        refused(api.put("/v1/sandboxes/dev", json=options), 403, "forbidden")
    api.up(allow_setuid=False, volume=[])
    refused(api.put("/v1/sandboxes/dev", json={"recreate": True, "network": "host"}), 403, "forbidden")
    refused(api.tool("exec", command="env", env=["COFFERDAM_TOKEN"]), 400, "invalid_argument")
    assert TOKEN not in api.sh("env; cat /proc/*/environ /proc/*/cmdline") and api.sh(f"ls {home}") == ""


def test_the_policy_sets_defaults_maximums_and_quotas(serve, docker, tmp_path):
    (tmp_path / "shared").write_text("shared")
    server = serve(f"""
        backends = ["docker"]
        images = ["localhost/b*"]
        allow = {{ volume = ["{tmp_path}:/data:ro"] }}
        defaults = {{ image = "localhost/busybox", memory = "64m", env = {{ A = "a", B = "b" }} }}
        maximum = {{ memory = "128m", ttl = "1h", pids-limit = 500 }}
        quota = {{ sandboxes = 1, memory = "200m" }}
        tenants.big = {{ sandboxes = 5 }}
    """)
    api, big = server.client(), server.tenant("big")
    for options in [
        {"image": "localhost/debian"},
        {"memory": "129m"},
        {"ttl": "2h"},
        {"volume": f"{tmp_path}:/data"},
    ]:
        refused(api.put("/v1/sandboxes/dev", json=options), 403, "forbidden")
    status = api.up(env={"B": "c"}, volume=f"{tmp_path}:/data:ro", ttl="none")
    assert status["expires"] and api.sh("echo $A $B $(cat /data/shared)") == "a c shared"
    limits = docker("inspect", "-f", "{{.HostConfig.Memory}} {{.HostConfig.PidsLimit}}", status["container"])
    assert limits == f"{64 << 20} 500"
    refused(api.put("/v1/sandboxes/second"), 429, "limit_exceeded")
    big.up("one", memory="128m")
    big.up("two")
    assert "memory" in refused(big.put("/v1/sandboxes/three"), 429, "limit_exceeded")["message"]
    refused(big.put("/v1/sandboxes/two", json={"memory": "128m", "recreate": True}), 429, "limit_exceeded")
    ok(big.delete("/v1/sandboxes/one"))
    big.up("three")


@pytest.mark.parametrize(
    ("policy", "said"),
    [
        ("imges = []", 'Did you mean "images"?'),
        ("backends = ['dokcer']", 'Did you mean "docker"?'),
        ("[quota]\nsandboxes = -1", "quota: sandboxes: "),
        ("[allow]\nmemory = true", "does not belong here"),
        ("[maximum]\nimage = 'a'", "does not belong here"),
        ("[defaults]\nttl = '2h'\n[maximum]\nttl = '1h'", "The maximum is 1h."),
        ("[pools.a]\nnetwork = 'host'\nsize = 1", "pools: a: "),
        ("[pools.a]", "size = 4"),
        ("a = ", "line 1"),
    ],
)
def test_a_bad_policy_is_refused_at_the_start(cofferdam_command, home, policy, said):
    (home / "policy.toml").write_text(policy)
    command = [cofferdam_command, "serve", "--listen", "0", "--policy", home / "policy.toml"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert result.returncode == 2 and said in result.stderr and "policy.toml" in result.stderr


def test_a_policy_is_read_as_people_save_it(serve):
    api = serve('\ufeffBackends = "Local"\r\n\r\n[Quota]\r\nSANDBOXES = "0"\r\n').client()
    refused(api.put("/v1/sandboxes/dev"), 429, "limit_exceeded")


def test_tls(serve, home):
    key, certificate = home / "key.pem", home / "cert.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), *names], check=True, capture_output=True)
    server = serve("", "--tls-cert", certificate, "--tls-key", key)
    with pytest.raises(httpx.TransportError):
        httpx.get(server.url.replace("https", "http") + "/healthz", trust_env=False)
    assert ok(server.client(verify=ssl.create_default_context(cafile=certificate)).get("/v1/sandboxes")) == []
    wait_until(lambda: '"status":200' in server.log_file.read_text())


def test_a_put_that_meets_a_delete_is_held_to_the_policy(serve, docker):
    server = serve('backends = ["docker"]\ndefaults.image = "localhost/busybox"\nmaximum.ttl = "1h"')
    api = server.client()
    api.up()
    with ThreadPoolExecutor() as pool:
        for _ in range(3):
            removal = pool.submit(api.delete, "/v1/sandboxes/dev")
            wait_until(
                lambda removal=removal: (
                    removal.done() or api.get("/v1/sandboxes/dev").json().get("state") != "running"
                )
            )
            status = api.up()
            assert status["backend"] == "docker" and status["expires"] and removal.result().is_success


def test_a_change_under_way_frees_no_quota(serve, docker):
    api = serve('defaults.image = "localhost/busybox"\nquota.memory = "300m"').client()
    api.up(memory="200m")
    with ThreadPoolExecutor() as pool:
        change = pool.submit(
            api.put, "/v1/sandboxes/dev", json={"image": "localhost/none", "memory": "8m", "recreate": True}
        )
        while not change.done():
            refused(api.put("/v1/sandboxes/second", json={"memory": "200m"}), 429, "limit_exceeded")
    refused(change.result(), 422, "image_unavailable")
    api.up(memory="64m", recreate=True)
    api.up("second", memory="200m")


def test_an_error_names_no_sandbox_of_another_tenant(server):
    name, (ours, theirs) = "integration-tests-of-main", map(server.tenant, ["team-a", "team-b"])
    theirs.up(name)
    ours.up(name)
    ours.exec("true", name)
    server.cli("rm", server.cli("ls")[0]["name"])
    assert "team-" not in ours.get(f"/v1/sandboxes/{name}").text + ours.tool("platform", name).text


@pytest.mark.parametrize("pool", ["", '[pools.ready]\nsize = 1\nimage = "localhost/busybox"'])
def test_a_tenant_s_labels_give_no_orders_on_the_engine(docker, serve, pool):
    api = serve(f'[defaults]\nlabel = {{ "proxy.enable" = "false" }}\n{pool}').client()
    if pool:
        wait_until(lambda: api.metric("pool_ready") == 1)
    labels = {"proxy.enable": "true", "proxy.host": "example.invalid"}
    docker("rm", "-f", api.up(image="localhost/busybox", label=labels)["container"])
    api.exec("true")
    status = api.status()
    found = json.loads(docker("inspect", "--format={{json .Config.Labels}}", status["container"]))
    assert {key: value for key, value in found.items() if "proxy" in key} == {
        "proxy.enable": "false",
        "cofferdam.label.proxy.enable": "true",
        "cofferdam.label.proxy.host": "example.invalid",
    }
    assert status["labels"] == labels
    ok(api.delete("/v1/sandboxes/dev"))


@pytest.mark.parametrize(("token", "is_told"), [("x", True), (TOKEN, False)])
def test_a_short_token_works_and_is_told_of(serve, monkeypatch, token, is_told):
    monkeypatch.setenv("COFFERDAM_TOKEN", token)
    server = serve()
    assert ok(server.client(token).get("/v1/sandboxes")) == []
    error = refused(server.client("wrong").get("/v1/sandboxes"), 401, "unauthorized")
    assert "outside the sandbox" not in error["text"]
    assert server.stop() == 0
    assert ("may be guessed" in server.log_file.read_text()) == is_told
