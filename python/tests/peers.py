"""Faults that a real server cannot show, on loopback."""

import contextlib
import socket
import socketserver
import threading


@contextlib.contextmanager
def listening(handle):
    """Gives a URL, each of whose connections goes to `handle`."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with contextlib.suppress(OSError):
                handle(self.request)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as peer:
        peer.daemon_threads = True
        threading.Thread(target=peer.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{peer.server_address[1]}"
        finally:
            peer.shutdown()


class Relay:
    """Stands before a server. It cuts a connection once `cut_after[direction]` more bytes have gone that way."""

    def __init__(self, server):
        self.server, self.cut_after, self.connections = server, {}, 0

    def __call__(self, client):
        self.connections += 1
        with socket.create_connection(("127.0.0.1", self.server.port)) as server:
            upwards = threading.Thread(target=self.carry, args=["up", client, server], daemon=True)
            upwards.start()
            self.carry("down", server, client)
            upwards.join()

    def carry(self, direction, source, sink):
        with contextlib.suppress(OSError):
            while piece := source.recv(65536):
                if direction in self.cut_after:
                    if self.cut_after[direction] < len(piece):
                        sink.sendall(piece[: self.cut_after.pop(direction)])
                        break
                    self.cut_after[direction] -= len(piece)
                sink.sendall(piece)
        for end in (source, sink):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


class Tunnel(Relay):
    """A proxy that leads to the one server, whatever it is asked for, and notes what that was."""

    def __init__(self, server):
        super().__init__(server)
        self.heads = []

    def __call__(self, client):
        self.heads.append(client.recv(65536).decode())
        client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        super().__call__(client)
