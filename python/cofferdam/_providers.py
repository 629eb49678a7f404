"""What the providers for Inspect and for Harbor have in common."""

import json
import os
import tempfile
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any


def with_defaults(options: Mapping[str, Any], *, is_for_docker: bool) -> dict[str, Any]:
    """A fault must not be scored as the agent's failure, so a repair that loses something is an error."""
    options = dict(options)
    if is_for_docker and (file := os.environ.get("COFFERDAM_SPEC")):
        options.setdefault("file", file)
    given = (read_spec(options["file"]) if "file" in options else {}) | options
    if "repair" not in given:
        options["repair"] = "safe"
        # Nothing will be made again, so the workspace can be a plain folder of the image, as it is under Docker.
        if is_for_docker and "no_persist" not in given:
            options["no_persist"] = True
    return options


def read_spec(file: str) -> dict[str, Any]:
    try:
        content = Path(file).read_bytes()
        text = content.decode("utf-16" if content.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")
        return {name.lower().replace("-", "_"): value for name, value in tomllib.loads(text).items()}
    except (OSError, ValueError):
        # The library reads it next, and says what is wrong.
        return {}


def literal(text: object) -> str:
    """For a Compose file, where a dollar sign would begin a variable."""
    return str(text).replace("$", "$$")


@contextmanager
def compose_file(model: Mapping[str, Any]) -> Iterator[str]:
    with tempfile.NamedTemporaryFile("w", prefix="compose-", suffix=".json") as file:
        json.dump(model, file)
        file.flush()
        yield file.name
