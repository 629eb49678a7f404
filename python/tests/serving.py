"""A real `cofferdam serve` on loopback, and a client for it."""

import json
import socket
import subprocess

import httpx

from support import wait_until

TOKEN = "a-token-for-the-tests"


class Server:
    def __init__(self, command, home, policy="", arguments=()):
        self.command, self.home, self.log_file = command, home, home / "server.log"
        (home / "policy.toml").write_text(policy)
        self.arguments, self.token = ["--policy", home / "policy.toml", *arguments], TOKEN
        self.port = 0
        self.start()

    def start(self):
        command = [self.command, "serve", "--json", "--listen", str(self.port), *self.arguments]
        with self.log_file.open("a") as log:
            self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log)
        self.greeting = json.loads(self.process.stdout.readline())
        self.url = self.greeting["url"]
        self.port = int(self.url.rsplit(":", 1)[1])

    def stop(self, kill=False):
        (self.process.kill if kill else self.process.terminate)()
        self.process.communicate()
        return self.process.returncode

    def cli(self, *arguments):
        return json.loads(subprocess.check_output([self.command, *arguments, "--json"]))

    def client(self, token=None, **options):
        headers = {"Authorization": f"Bearer {token or self.token}"}
        return Api(base_url=self.url, headers=headers, timeout=60, trust_env=False, **options)

    def tenant(self, name):
        return self.client(self.cli("token", "new", name)["token"])

    def raw(self, request, headers="", body=b""):
        """Sends the beginning of a request, and leaves the connection to the caller."""
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=60)
        head = f"{request} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {self.token}\r\n{headers}\r\n"
        connection.sendall(head.encode() + body)
        return connection


class Api(httpx.Client):
    def up(self, name="dev", **options):
        return ok(self.put(f"/v1/sandboxes/{name}", json=options))

    def status(self, name="dev"):
        return ok(self.get(f"/v1/sandboxes/{name}"))

    def tool(self, tool, name="dev", key=None, **arguments):
        headers = {"Idempotency-Key": key} if key else {}
        return self.post(f"/v1/sandboxes/{name}/tools/{tool}", json=arguments, headers=headers)

    def exec(self, command, name="dev", **arguments):
        return ok(self.tool("exec", name, command=command, **arguments))

    def sh(self, command, name="dev"):
        return self.exec(command, name)["stdout"]["text"].strip()

    def await_file(self, path):
        wait_until(lambda: self.tool("read_file", path=path).is_success)

    def events(self, path, method="GET", **options):
        with self.stream(method, f"/v1/sandboxes/{path}", **options) as response:
            assert response.headers["content-type"] == "text/event-stream", response.read()
            event = {}
            for line in response.iter_lines():
                name, _, value = line.partition(": ")
                event[name] = value
                if not line:
                    if "data" in event:
                        yield event["event"], event.get("id"), json.loads(event["data"])
                    event = {}

    def log(self, name="dev", **query):
        return [
            data
            for kind, _, data in self.events(f"{name}/log", params={"follow": False} | query)
            if kind == "message"
        ]

    def metric(self, name):
        lines = self.get("/metrics").text.splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(f"cofferdam_{name}"))


def ok(response):
    assert response.is_success, response.text
    return response.json()


def refused(response, status, code):
    assert (response.status_code, response.json()["error"]["code"]) == (status, code), response.text
    return response.json()["error"]
