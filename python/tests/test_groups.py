"""Groups from Python, and on a server."""

import io
import tarfile

import pytest

from cofferdam import CofferdamError, Sandbox
from serving import ok, refused
from support import wait_until, write_files

WEB = {"image": "localhost/busybox", "command": ["httpd", "-f", "-h", "/etc"]}


def model(**db):
    """As Compose resolves it."""
    services = {"main": WEB, "db": WEB | db}
    networks = {"networks": {"default": None}}
    return {"services": {name: networks | it for name, it in services.items()}, **networks}


def test_a_warm_handle_hears_of_another_members_repair(compose, transport, tmp_path):
    text = """
        services:
          web: {image: localhost/busybox}
          db: {build: ., healthcheck: {test: wget -qO- 127.0.0.1/word}, volumes: [data:/data]}
        volumes: {data: }
    """
    write_files(
        tmp_path,
        {
            "compose.yaml": text,
            "Dockerfile": "FROM localhost/busybox\nCOPY word /data/\nCMD httpd -f -h /data",
            "word": "one",
        },
    )
    assert [it["service"] for it in Sandbox.plan(compose=tmp_path / "compose.yaml")["services"]] == [
        "web",
        "db",
    ]
    with Sandbox.create(name="shop", compose=tmp_path / "compose.yaml") as box:
        db = box.group["db"]
        assert box.group["web"] is box and (db.name, list(Sandbox.open("shop.db").group)) == (
            "shop.db",
            ["db", "web"],
        )
        assert db.status().group.members == {"web": "shop", "db": "shop.db"}
        db.exec("echo two >>/data/word")
        compose("rm", "-f", db.status().container)
        receipt = box.exec("wget -qO- db/word")
        assert (receipt.stdout.text, [(it.service, it.action) for it in receipt.repairs]) == (
            "onetwo\n",
            [("db", "recreated")],
        )
        assert any(event.event == "repair" for event in db.transcript())
        with box.fork() as fork:
            db.exec("rm /data/word")
            assert fork.exec("wget -qO- db/word").stdout.text == "onetwo\n" and len(fork.group) == 2
    assert (Sandbox.list(), compose.belongings()) == ([], [])


def test_each_service_is_judged_as_a_sandbox_is(compose, serve):
    server = serve('images = ["localhost/*"]\n[maximum]\nmemory = "64m"\n[quota]\nsandboxes = 3')
    with server.client() as api:
        for db, words in [
            ({"image": "other"}, "the image other"),
            ({"privileged": True}, "privileged"),
            ({"cap_add": ["SYS_ADMIN"]}, "cap-add"),
            ({"mem_limit": "1g"}, "memory"),
            ({"network_mode": "host", "networks": None}, "the network host"),
            ({"volumes": [{"type": "bind", "source": "/", "target": "/host"}]}, "volume"),
            ({"ports": [{"target": 80}]}, "publish"),
            ({"image": None, "build": {"context": "/etc"}}, "build"),
        ]:
            message = refused(api.put("/v1/sandboxes/shop", json={"compose": model(**db)}), 403, "forbidden")[
                "message"
            ]
            assert message.startswith("services.db") and words in message
        refused(api.put("/v1/sandboxes/shop", json={"compose": "/etc/compose.yaml"}), 403, "forbidden")
        refused(api.put("/v1/contexts", content=b""), 403, "forbidden")
        assert (
            "env_file"
            in api.put("/v1/sandboxes/shop", json={"compose": model(env_file=["/etc/passwd"])}).text
        )

        api.up("shop", compose=model())
        assert (
            api.sh("grep -E 'CapEff|NoNewPrivs' /proc/self/status | cut -f2", "shop.db")
            == "00000000000000eb\n1"
        )
        assert compose("inspect", "-f", "{{.HostConfig.Memory}}", api.status("shop.db")["container"]) == str(
            64 << 20
        )
        refused(api.put("/v1/sandboxes/more", json={"compose": model()}), 429, "limit_exceeded")
        with server.tenant("other") as other:
            refused(other.get("/v1/sandboxes/shop.db"), 404, "sandbox_not_found")
        ok(api.delete("/v1/sandboxes/shop"))
        api.up("more.db", image="localhost/busybox")
        refused(api.put("/v1/sandboxes/more", json={"compose": model()}), 409, "spec_conflict")


def test_a_server_stops_a_group_when_all_of_it_is_idle(compose, server):
    with server.client() as api:
        api.up("shop", compose=model(), idle=1)
        assert api.exec("sleep 3; wget -qO- main/passwd", "shop.db")["exit_code"] == 0
        wait_until(lambda: {api.status(name)["state"] for name in ["shop", "shop.db"]} == {"stopped"})
        assert {
            repair.get("service") for repair in api.exec("true", "shop.db", repair="safe")["repairs"]
        } == {"main", None}


def test_an_upload_stays_in_its_folder_and_with_its_tenant(compose, serve, home, tmp_path):
    def upload(*entries):
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w") as tar:
            for name, link, content in [("Dockerfile", "", b"FROM localhost/busybox\nCOPY . /all"), *entries]:
                info = tarfile.TarInfo(name)
                info.size, info.linkname, info.type = (
                    len(content),
                    link,
                    tarfile.SYMTYPE if link else tarfile.REGTYPE,
                )
                tar.addfile(info, io.BytesIO(content))
        return api.put("/v1/contexts", content=buffer.getvalue())

    server = serve('[allow]\nbuild = true\n[quota]\nupload = "100k"')
    with server.client() as api, server.tenant("other") as other:
        refused(upload(("../out", "", b"x")), 400, "invalid_argument")
        refused(upload(("link", str(tmp_path), b""), ("link/out", "", b"x")), 400, "invalid_argument")
        assert not list(tmp_path.iterdir())
        context = ok(upload((".dockerignore", "/etc/passwd", b""), ("file", "", b"x" * 50_000)))["context"]
        assert upload(("more", "", b"x" * 50_000)).json()["error"]["code"] == "limit_exceeded"
        api.up(build=context)
        assert api.sh("ls -A /all") == ".dockerignore\nfile"
        refused(other.put("/v1/sandboxes/dev", json={"build": context}), 400, "invalid_argument")
        refused(api.put("/v1/sandboxes/path", json={"build": str(home)}), 403, "forbidden")


def test_a_missing_compose_is_named(monkeypatch, tmp_path):
    write_files(tmp_path, {"compose.yaml": ""})
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(CofferdamError, match="needs Docker Compose"):
        Sandbox.create(compose=tmp_path / "compose.yaml")
