"""The native extension, of which each process needs a copy of its own.

A forked child inherits SQLite's idea of which locks it holds, and a runtime whose thread is gone. Neither can
be reset, so the child leaves them untouched and loads the extension again.
"""

import os
import sys
import threading
from typing import Any

from . import _native
from ._errors import make_error

_lock = threading.Lock()
_user: int | None = None


def _prepare(module: Any) -> Any:
    """A sandbox's gateway is a process that runs the extension alone, with none of the user's packages."""
    script = "import sys; sys.path.append(sys.argv[1]); import _native; _native.main([])"
    module.start_gateways_with([sys.executable, "-I", "-S", "-c", script, os.path.dirname(_native.__file__)])
    return module


_module = _prepare(_native)


def load() -> Any:
    """This process's `_native`."""
    global _module, _user
    if not is_in_use():
        with _lock:
            if _user is not None and not is_in_use():
                _module = _prepare(_load_copy())
            _user = os.getpid()
    return _module


def is_in_use() -> bool:
    return _user == os.getpid()


def _load_copy() -> Any:
    import importlib.machinery
    import importlib.util

    try:
        # It stays open, since the loader takes a path that it has seen for the library that it has.
        copy = os.memfd_create("cofferdam")
        with open(_native.__file__, "rb") as original, open(copy, "wb", closefd=False) as writer:
            writer.write(original.read())
        loader = importlib.machinery.ExtensionFileLoader(f"copy{copy}._native", f"/proc/self/fd/{copy}")
        spec = importlib.machinery.ModuleSpec(loader.name, loader, origin=loader.path)
        module = importlib.util.module_from_spec(spec)
        loader.exec_module(module)
    except (AttributeError, ImportError, OSError) as error:
        hint = 'Start processes with multiprocessing.get_context("spawn").'
        raise make_error("unsupported", "Cofferdam could not be loaded again after a fork", hint) from error
    return module


def _renew_lock() -> None:
    global _lock
    _lock = threading.Lock()


os.register_at_fork(after_in_child=_renew_lock)
