"""Which transport a handle has. The server's is imported only if it is used, since that takes time."""

import atexit
import os
import sys

from ._embedded import EmbeddedTransport
from ._errors import invalid
from ._transport import Transport


def server_url(url: str | None = None) -> str:
    """Empty where the library in this process is to be used."""
    return os.environ.get("COFFERDAM_URL", "").strip() if url is None else url


def choose(url: str | None, token: str | None) -> Transport:
    if not isinstance(url, str | None) or not isinstance(token, str | None):
        raise TypeError("url and token must be str or None")
    if url := server_url(url):
        from ._remote.transport import RemoteTransport

        return RemoteTransport(url, token)
    if token:
        raise invalid("there is a token, and no server", "Pass url= too, or set COFFERDAM_URL.")
    return EmbeddedTransport()


# Registered at import, so that it runs after the exit handlers of the code that uses a sandbox.
@atexit.register
def _wind_down() -> None:
    if remote := sys.modules.get(f"{__package__}._remote.transport"):
        remote.wind_down()
