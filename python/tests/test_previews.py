"""Previews: URLs that lead to a port in a sandbox."""

import socket
from urllib.parse import urlsplit

import httpx
import pytest

from cofferdam import CofferdamError, Sandbox
from serving import TOKEN, ok, refused
from support import wait_until

APP = r"""
import base64, hashlib, http.server, json, sys, time

class App(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self, body, status=200, **headers):
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        self.answer(self.rfile.read(int(self.headers["Content-Length"])))

    def do_GET(self):
        if key := self.headers["Sec-WebSocket-Key"]:
            accept = base64.b64encode(hashlib.sha1(f"{key}258EAFA5-E914-47DA-95CA-C5AB0DC85B11".encode()).digest())
            self.answer(b"", 101, Connection="Upgrade", Upgrade="websocket", Sec_WebSocket_Accept=accept.decode())
            while head := self.rfile.read(6):
                text = bytes(byte ^ head[2 + n % 4] for n, byte in enumerate(self.rfile.read(head[1] & 127)))
                self.wfile.write(bytes([head[0], len(text)]) + text.upper())
        elif self.path == "/":
            self.answer(b"<script src=/app.js></script>", Content_Type="text/html")
        elif self.path == "/app.js":
            self.answer(b'''const socket = new WebSocket(`ws://${location.host}/`);
                socket.onopen = () => socket.send("echo");
                socket.onmessage = ({data}) => document.title = data;''')
        elif self.path == "/old":
            self.answer(b"", 302, Location=f"http://{self.headers['Host']}/new?a=1")
        elif self.path == "/slow":
            self.answer(b"first\n", Content_Length=100)
            time.sleep(1000)
        else:
            seen = {"path": self.path, "port": sys.argv[1], **{k.lower(): v for k, v in self.headers.items()}}
            self.answer(json.dumps(seen).encode(), Set_Cookie="a=1; Domain=preview.test; Path=/")

http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), App).serve_forever()
"""

web = httpx.Client(trust_env=False, timeout=60)


def serving(server, **options):
    box = Sandbox.up("web", url=server.url, **options)
    box.start(["python3", "-c", APP, "8000"]).wait(port=8000)
    return box


def test_a_url_leads_to_its_port_and_the_token_stays_out(server):
    url = serving(server).preview_url(8000)
    assert urlsplit(url).port != server.port and TOKEN not in url
    headers = {"Authorization": f"Bearer {TOKEN}", "Cookie": "other=1", "Origin": url[: url.index("/", 8)]}
    response = web.get(f"{url}a%20b?c=d", headers=headers)
    seen = response.json()
    assert (seen["path"], seen["host"], seen["origin"]) == (
        "/a%20b?c=d",
        "localhost:8000",
        "http://localhost:8000",
    )
    assert TOKEN not in response.text and "cookie" not in seen and "set-cookie" not in response.headers
    assert response.headers["content-security-policy"].startswith("sandbox")
    assert web.get(f"{url}x", headers={"Authorization": "Bearer own"}).json()["authorization"] == "Bearer own"
    assert web.get(f"{url}old").headers["location"] == f"{url}new?a=1"
    content = bytes(range(256)) * 40_000
    assert web.post(url, content=content).content == content
    for wrong in [f"{url[:-5]}0000/", url[:-33], f"{url[:-33]}v1/sandboxes", f"{url[:-33]}%C3%A9{'a' * 40}"]:
        assert web.get(wrong, headers=headers).status_code == 404
    assert url[-33:-1] not in server.log_file.read_text()
    assert not any(url[-33:-1].encode() in file.read_bytes() for file in server.home.glob("serve.db*"))


def test_a_browser_gets_an_origin_of_its_own_with_websockets(server, page):
    box = serving(server)
    origins = set()
    for _ in range(2):
        page.goto(box.preview_url(8000))
        page.wait_for_function("document.title == 'ECHO'")
        origins.add(page.evaluate("origin"))
    assert len(origins - {server.url, "null"}) == 2


def test_a_wildcard_name_has_only_previews(serve):
    server = serve("", "--preview-url", "https://*.Preview.test/")
    host = urlsplit(url := serving(server).preview_url(8000)).netloc
    assert url == f"https://{host[:32]}.preview.test/"
    headers = {"Host": host, "Authorization": f"Bearer {TOKEN}", "Cookie": "a=1"}
    response = web.get(f"{server.url}/v1/sandboxes", headers=headers)
    assert (response.json()["path"], response.json()["cookie"]) == ("/v1/sandboxes", "a=1")
    assert response.headers["set-cookie"] == "a=1; Path=/" and TOKEN not in response.text
    assert "expired" in web.get(server.url, headers={"Host": f"{'0' * 32}.preview.test"}).text
    assert web.get(f"{server.url}/healthz").json() == {"ok": True}


@pytest.mark.parametrize("ending", ["expiry", "revocation", "removal"])
def test_its_end_cuts_open_connections(server, ending):
    token = server.cli("token", "new", "other")
    box = serving(server, token=token["token"])
    url = box.preview_url(8000, ttl=4 if ending == "expiry" else "1h")
    with web.stream("GET", f"{url}slow") as response, pytest.raises(httpx.TransportError):
        for chunk in response.iter_raw():
            assert chunk == b"first\n"
            if ending != "expiry":
                box.remove() if ending == "removal" else server.cli("token", "revoke", token["id"])
    if ending == "removal":
        serving(server, token=token["token"])
    assert web.get(url).status_code == 404


def test_it_outlives_the_server_and_says_when_nothing_listens(server):
    box = serving(server)
    url, empty = box.preview_url(8000), box.preview_url(8001)
    server.stop(kill=True)
    server.start()
    assert web.get(f"{url}x").json()["port"] == "8000"
    assert (web.get(empty).status_code, "port 8001" in web.get(empty).text) == (502, True)


def test_a_visitor_who_leaves_frees_the_connection(server):
    box = serving(server)
    with web.stream("GET", f"{box.preview_url(8000)}slow") as response:
        next(response.iter_raw())
    wait_until(lambda: box.exec("grep -c ' 01 ' /proc/net/tcp").stdout.text == "0\n")


def test_what_cannot_be_given_is_refused(server, api):
    for fields in [{"port": 0}, {"port": 80, "ttl": None}, {"port": 80, "ttl": "8d"}, {}]:
        refused(api.post("/v1/sandboxes/dev/previews", json=fields), 400, "invalid_argument")
    refused(
        server.tenant("other").post("/v1/sandboxes/dev/previews", json={"port": 80}), 404, "sandbox_not_found"
    )
    given = ok(
        api.post("/v1/sandboxes/dev/previews", json={"port": 80}, headers={"Host": "sandboxes.test:7411"})
    )
    assert given["url"].startswith("http://sandboxes.test:")
    assert server.cli("preview", "dev", "80", "--url", server.url)["url"].startswith("http://127.0.0.1:")


def test_with_no_server_it_is_a_port_of_this_machine():
    with Sandbox.create() as box:
        box.start(["python3", "-c", APP, "8000"]).wait(port=8000)
        assert web.get(f"{box.preview_url(8000)}x").json()["path"] == "/x"
        address = ("127.0.0.1", urlsplit(box.preview_url(8000, ttl=0.1)).port)

        def is_closed():
            with socket.socket() as probe:
                return probe.connect_ex(address) != 0

        wait_until(is_closed)
        with pytest.raises(CofferdamError, match="7 days"):
            box.preview_url(8000, ttl="none")
