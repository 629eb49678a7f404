"""Starts a web server as a job, and reaches it though the sandbox has no network."""

from http.client import HTTPConnection

from cofferdam import Sandbox

with Sandbox.create() as box:
    box.write_file("index.html", "hello from the sandbox")
    server = box.start("python3 -m http.server 8000 --bind 127.0.0.1")
    if not server.wait(port=8000, wait=30).matched:
        raise SystemExit(server.output().stderr.text)

    with box.forward(8000) as forward:
        connection = HTTPConnection(*forward.address)
        connection.request("GET", "/")
        print(connection.getresponse().read().decode())
    print(server.kill().outcome)
