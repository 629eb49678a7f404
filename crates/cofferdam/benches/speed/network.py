"""The client of the network benchmark. It runs in the sandbox, and prints seconds."""

import socket
import ssl
import statistics
import sys
import time


def download(host: str, port: int) -> float:
    stream = socket.create_connection((host, port))
    if port == 443:
        stream = ssl.create_default_context().wrap_socket(stream, server_hostname=host)
    began, buffer, size = time.perf_counter(), bytearray(1 << 20), 0
    stream.sendall(f"GET /zeros/1000 HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n".encode())
    while count := stream.recv_into(buffer):
        size += count
    assert size > 10**9
    return time.perf_counter() - began


def connect() -> float:
    began = time.perf_counter()
    with socket.create_connection(("echo.test", 7)) as stream:
        stream.sendall(b"x")
        assert stream.recv(1) == b"x"
        return time.perf_counter() - began


def hold(count: int) -> None:
    streams = [socket.create_connection(("echo.test", 7)) for _ in range(count)]
    for stream in streams:
        stream.sendall(bytes(1 << 16))
    for stream in streams:
        assert len(stream.recv(1 << 16, socket.MSG_WAITALL)) == 1 << 16
    print("open")
    sys.stdin.read()


match sys.argv[1:]:
    case ["download", host, port]:
        print(download(host, int(port)))
    case ["connect"]:
        print(statistics.median(connect() for _ in range(500)))
    case ["hold", count]:
        hold(int(count))
