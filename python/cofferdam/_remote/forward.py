"""A port of this machine, each of whose connections becomes one to the server."""

import contextlib
import functools
import socket
import threading

from .._transport import Message
from .caller import Caller
from .failures import Refusal, cancelled, invalid, refusal
from .task import Task, spawn
from .wire import PIECE, Wire


def forward(task: Task) -> Message:
    caller, port, local_port = task.caller, task.arguments["port"], task.arguments["local_port"]
    if port == 0:
        raise invalid("0 is not a port", "Give one from 1 to 65535.")
    caller.ask("GET", caller.route())
    try:
        listener = socket.create_server(("127.0.0.1", local_port), backlog=1024)
    except OSError as error:
        hint = "Choose another local port, or 0 for any free one."
        raise refusal("io_error", f"could not listen on port {local_port}", hint, cause=str(error)) from None
    carried: dict[socket.socket, Caller] = {}
    with listener:
        address = listener.getsockname()
        caller.on_cancel = functools.partial(_shut, listener)
        task.tell("listening", address[1])
        while not caller.is_cancelled:
            try:
                connection = listener.accept()[0]
            except OSError:
                # Descriptors may have run out for the moment.
                caller.pause(0.1)
                continue
            carried[connection] = caller.another()
            spawn(functools.partial(_carry, carried, connection, port))
    for connection, carrier in carried.copy().items():
        carrier.cancel()
        _shut(connection)
    raise cancelled()


def _shut(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def _carry(carried: dict[socket.socket, Caller], connection: socket.socket, port: int) -> None:
    caller, has_sent_all = carried[connection], threading.Event()

    def send(wire: Wire) -> None:
        try:
            while piece := connection.recv(PIECE):
                wire.send(piece)
            wire.end_sending()
        except (OSError, Refusal):
            wire.abort()
        finally:
            has_sent_all.set()

    def attempt() -> None:
        upgrade = {"Connection": "upgrade", "Upgrade": "tcp"}
        with caller.request("GET", caller.route(f"/ports/{port}"), headers=upgrade) as (response, wire):
            spawn(lambda: send(wire))
            try:
                while piece := response.fp.read1(PIECE):
                    connection.sendall(piece)
                connection.shutdown(socket.SHUT_WR)
            except (OSError, Refusal):
                wire.abort()
                _shut(connection)
            has_sent_all.wait()

    with connection, contextlib.suppress(Refusal, OSError):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        caller.repeat(attempt)
    del carried[connection]
