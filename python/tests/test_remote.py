"""What only a server's client meets: tokens, TLS, cut connections and restarts."""

import asyncio
import hashlib
import os
import pickle
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from cofferdam import AsyncSandbox, CofferdamError, InvalidArgumentError, Sandbox
from peers import Relay, Tunnel, listening
from serving import TOKEN
from support import LONG, python, setup_has_begun, wait_until

GATED = "echo x >> runs; echo one; touch started; until test -e go; do sleep 0.02; done; echo two"


@pytest.fixture
def box(server):
    with Sandbox.create(url=server.url) as box:
        yield box


@pytest.fixture
def relayed(server):
    relay = Relay(server)
    with listening(relay) as url, Sandbox.create(url=url) as box:
        yield relay, box


def failure(call, *arguments, **options):
    with pytest.raises(CofferdamError) as caught:
        call(*arguments, **options)
    return caught.value


@pytest.mark.parametrize("kill", [True, False])
def test_calls_outlive_a_restart_and_run_once(serve, kill):
    server = serve("", "--drain", "0")
    with Sandbox.create(url=server.url) as box, ThreadPoolExecutor() as pool:
        call = pool.submit(box.exec, GATED, id="call")
        wait_until(lambda: box.exec("test -e started").returncode == 0)
        job, stream = box.job("call"), box.stream(GATED)
        waiting, following = pool.submit(job.wait), job.follow()
        assert next(stream).text == next(following).text == "one\n"
        server.stop(kill=kill)
        writing = pool.submit(box.write_file, "go", "")
        server.start()
        assert [chunk.text for chunk in stream] == [chunk.text for chunk in following] == ["two\n"]
        for receipt in (call.result(), waiting.result(), stream.receipt, following.receipt):
            assert (receipt.exit_code, receipt.stdout.text) == (0, "one\ntwo\n")
        assert (writing.result().size_before, box.read_file("runs")) == (None, b"x\nx\n")


def test_a_killed_owner_loses_its_lease_and_a_living_one_does_not(server):
    with Sandbox.create(url=server.url, patience=1) as living:
        owner = python(
            f"""
            import time
            from cofferdam import Sandbox
            kept, owned = (Sandbox.create(name=name, url={server.url!r}, patience=1) for name in ("kept", "owned"))
            kept.keep()
            print("made", flush=True)
            time.sleep(7001)
            """
        )
        assert owner.stdout.readline() == "made\n" and len(Sandbox.list(url=server.url)) == 3
        owner.kill()
        owner.communicate()
        wait_until(lambda: len(Sandbox.list(url=server.url)) < 3)
        assert {status.name for status in Sandbox.list(url=server.url)} == {"kept", living.name}


def test_the_keys_of_retries_keep_no_more_than_a_call_with_no_id(server, box):
    for _ in range(30):
        assert box.exec("head -c 1000000 /dev/zero").stdout.bytes == 1_000_000
    box.stop()
    server.cli("gc", "--keep", "0")
    files = [*server.home.glob("journal.db*"), *server.home.glob("sandboxes/*/output-*")]
    assert sum(file.stat().st_size for file in files) < 500_000


def test_an_outage_past_the_patience_leaves_an_id_for_the_result(server, box):
    with ThreadPoolExecutor() as pool:
        call = pool.submit(box.exec, GATED, patience=0.2)
        wait_until(lambda: box.exec("test -e started").returncode == 0)
        server.stop(kill=True)
        cut, refused = failure(call.result), failure(box.exec, "true", patience=0)
    assert (cut.code, cut.ran, cut.retryable) == ("backend_unreachable", "maybe", True)
    assert (refused.code, refused.ran) == ("backend_unreachable", "no")
    server.start()
    box.write_file("go", "")
    assert (box.exec(GATED, id=cut.id).stdout.text, box.read_file("runs")) == ("one\ntwo\n", b"x\n")


def test_a_cancel_during_an_outage_ends_the_command(server, box):
    with box.stream(LONG) as stream:
        next(stream)
        server.stop(kill=True)
        with ThreadPoolExecutor() as pool:
            closing = pool.submit(stream.close)
            server.start()
            closing.result()
    assert stream.receipt.outcome == "cancelled"
    assert not any(job.processes for job in box.jobs())


def test_a_frozen_server_is_told_from_a_long_command(server, box):
    assert box.exec("sleep 1.2", patience=1).exit_code == 0
    server.process.send_signal(signal.SIGSTOP)
    try:
        error = failure(box.exec, "true", patience=1)
    finally:
        server.process.send_signal(signal.SIGCONT)
    assert (error.code, error.ran) == ("backend_unreachable", "maybe")


def test_a_change_whose_answer_is_lost_is_made_once(relayed, tmp_path):
    relay, box = relayed
    job = box.start("cat", interactive=True)
    assert relay.connections == 1
    (tmp_path / "kept").write_text("kept")
    changes = [
        lambda: box.write_file("a", "x").size_before is None,
        lambda: box.edit_file("a", old="x", new="xx").size_after == 2,
        lambda: box.exec("echo >> a").exit_code == 0,
        lambda: box.rename("a", "b"),
        lambda: box.upload(tmp_path, "tree"),
        lambda: job.send("once"),
    ]
    for change in changes:
        relay.cut_after["down"] = 0
        assert change() and not relay.cut_after
    job.send(eof=True)
    assert (job.wait().stdout.text, box.read_file("b")) == ("once", b"xx\n")
    assert [entry.path for entry in box.list_files()] == ["b", "tree", "tree/kept"]


def test_bytes_that_are_cut_half_way_come_once(relayed, tmp_path):
    (relay, box), content = relayed, os.urandom(1 << 20)
    relay.cut_after["up"] = 500_000
    box.write_file("a", content)
    relay.cut_after["down"] = 500_000
    assert box.read_file("a") == content and not relay.cut_after
    relay.cut_after["down"] = 200_000
    stream = box.stream("head -c 300000 a", max_output=100)
    assert b"".join(chunk.data for chunk in stream) == content[:300_000] and not relay.cut_after
    relay.cut_after["down"] = 500_000
    box.download("a", tmp_path)
    assert (tmp_path / "a").read_bytes() == content and not relay.cut_after


def test_a_large_input_goes_on_after_a_cut_and_its_id_compares_it(relayed):
    (relay, box), content = relayed, os.urandom(12 << 20)
    relay.cut_after["up"] = 9 << 20
    first = box.exec("echo >> runs; sha256sum", input=content, id="sum")
    assert first.stdout.text.split()[0] == hashlib.sha256(content).hexdigest() and not relay.cut_after
    assert box.read_file("runs") == b"\n"
    assert failure(box.exec, "echo >> runs; sha256sum", input=content[1:], id="sum").code == "id_conflict"


def test_a_cancelled_create_is_removed_once_it_has_started(server, home):
    async def cancel():
        setup = "cd /workspace; touch started; sleep 1000000"
        task = asyncio.create_task(AsyncSandbox.create(url=server.url, setup=setup))
        await asyncio.to_thread(wait_until, lambda: setup_has_begun(home))
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(cancel())
    wait_until(lambda: not list(home.glob("sandboxes/*")))


def test_a_token_is_checked_and_never_shown(server, monkeypatch):
    monkeypatch.delenv("COFFERDAM_TOKEN")
    wrong = failure(Sandbox.list, url=server.url, token="a-wrong-token-of-some-length")
    assert wrong.code == failure(Sandbox.list, url=server.url).code == "unauthorized"
    assert b"a-wrong" not in pickle.dumps(wrong)
    with Sandbox.create(url=server.url, token=TOKEN) as box:
        assert TOKEN.encode() not in pickle.dumps(box)
        assert pickle.loads(pickle.dumps(box)).exec("true").exit_code == 0
        other = server.cli("token", "new", "other")["token"]
        assert failure(Sandbox.open, box.name, url=server.url, token=other).code == "sandbox_not_found"
        # Another process must not take another tenant's token for this handle's.
        monkeypatch.setenv("COFFERDAM_TOKEN", other)
        with python(f"import pickle; pickle.loads({pickle.dumps(box)!r}).status()") as program:
            assert "unauthorized: there is no token" in program.communicate()[1]
    assert failure(Sandbox.create, url=server.url, volume="/etc:/host").code == "forbidden"


def test_only_a_url_chooses_a_server(server, monkeypatch):
    with Sandbox.create() as embedded:
        monkeypatch.setenv("COFFERDAM_URL", server.url)
        assert (Sandbox.list(), [status.name for status in Sandbox.list(url="")]) == ([], [embedded.name])
    monkeypatch.delenv("COFFERDAM_URL")


@pytest.mark.parametrize(
    ("url", "token"),
    [
        ("127.0.0.1:1", "secret"),
        ("http://me:secret@127.0.0.1:1", None),
        ("http://127.0.0.1:secret", None),
        ("http://127.0.0.1:1", "secret\r\nX: y"),
        (None, "secret"),
    ],
)
def test_a_bad_url_or_token_is_refused_and_not_shown(url, token):
    error = failure(Sandbox.list, url=url, token=token)
    assert isinstance(error, InvalidArgumentError) and "secret" not in str(error)


@pytest.mark.parametrize(
    ("status", "words"), [("307 Elsewhere", "redirects"), ("200 OK", "does not answer as")]
)
def test_a_stranger_gets_one_request_and_its_redirect_none(status, words):
    asked = []

    def answer(connection):
        asked.append(connection.recv(65536))
        connection.sendall(f"HTTP/1.1 {status}\r\nLocation: /other\r\nConnection: close\r\n\r\nhi".encode())

    with listening(answer) as url:
        error = failure(Sandbox.list, url=url, token=TOKEN)
    assert (error.code, len(asked)) == ("protocol_violation", 1) and words in error.message


@pytest.fixture
def secure(serve, home):
    """A server with a certificate as people make one, and that certificate."""
    key, certificate = home / "tls.key", home / "tls.crt"
    make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    return serve("", "--tls-cert", certificate, "--tls-key", key), certificate


def test_https_goes_through_the_proxy_and_plain_http_never_does(secure, monkeypatch):
    server, certificate = secure
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    with listening(tunnel := Tunnel(server)) as proxy:
        for name in ("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"):
            monkeypatch.setenv(name, proxy)
        failure(Sandbox.open, "dev", url=server.url.replace("https", "http"), patience=0)
        assert tunnel.heads == []
        with Sandbox.create(url=server.url) as box:
            assert box.exec("echo hi").stdout.text == "hi\n"
        assert tunnel.heads[0].startswith(f"CONNECT 127.0.0.1:{server.port} ") and TOKEN not in str(
            tunnel.heads
        )


def test_tls_is_verified_and_carries_everything(secure, monkeypatch):
    url, certificate = secure[0].url, secure[1]
    assert "SSL_CERT_FILE" in failure(Sandbox.list, url=url).hint
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert "not valid for name" in failure(Sandbox.list, url=url.replace("127.0.0.1", "localhost")).cause
    content = os.urandom(1 << 20)
    with Sandbox.create(url=url) as box:
        box.write_file("a", content)
        assert box.read_file("a") == content
        # It answers only once the other direction has been closed.
        counter = """import socket
end = socket.create_server(("127.0.0.1", 7000)).accept()[0]
end.sendall(end.makefile("rb").read()[::-1])"""
        assert box.start(["python3", "-c", counter]).wait(port=7000).matched
        with socket.create_connection(box.forward(7000).address) as connection:
            connection.sendall(content)
            connection.shutdown(socket.SHUT_WR)
            assert connection.makefile("rb").read() == content[::-1]


def test_a_large_tree_is_copied_in_flat_memory(server, tmp_path):
    source = f"""
        import os, re
        from cofferdam import Sandbox
        def peak():
            return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
        os.chdir({str(tmp_path)!r})
        with open("large", "wb") as file:
            file.truncate(64 << 20)
        with Sandbox.create(url={server.url!r}) as box:
            before = peak()
            print(box.upload("large").bytes >> 20, box.download("large", "back").bytes >> 20)
            assert peak() - before < 24 << 20, peak() - before
    """
    with python(source) as program:
        assert program.communicate() == ("64 64\n", "")
