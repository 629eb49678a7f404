"""Sets a project up once, and scores patches of it in parallel, each in a sandbox of its own.

With no project, it uses Python's own difflib, whose tests are its doctests. The sandbox needs git.
With COFFERDAM_URL and COFFERDAM_TOKEN set, the sandboxes are a server's.
"""

import argparse
import asyncio
import difflib
import sys
from pathlib import Path

from cofferdam import AsyncSandbox, Snapshot

CANDIDATES = {
    "reorder-product": ("2.0 * matches / length", "matches * 2.0 / length"),
    "halve-ratio": ("2.0 * matches / length", "matches / length"),
    "compare-length": ("if length:", "if length != 0:"),
    "raise-cutoff": ("n=3, cutoff=0.6", "n=3, cutoff=0.9"),
    "fewer-matches": ("n=3, cutoff=0.6", "n=1, cutoff=0.6"),
    "tuple-of-blanks": ('ws=" \\t"', 'ws=(" ", "\\t")'),
    "tabs-are-not-junk": ('ws=" \\t"', 'ws=" "'),
    "forget-colon": ("if length:", "if length"),
}


async def score(snapshot: Snapshot, name: str, patch: bytes | None, test: str) -> str:
    # A fault of the sandbox raises, so it never counts against a patch.
    async with AsyncSandbox.create(snapshot=snapshot) as box:
        if patch is not None and (await box.exec(["git", "apply"], input=patch)).returncode != 0:
            return f"{name} does not apply"
        receipt = await box.exec(test, timeout=600, merge=True)
    if receipt.returncode == 0:
        return f"{name} passes"
    print(f"{name}:", *receipt.stdout.text.splitlines()[-1:], file=sys.stderr)
    return f"{name} fails"


async def set_up_difflib(box: AsyncSandbox) -> dict[str, bytes]:
    (await box.exec("cp $(python3 -c 'import difflib; print(difflib.__file__)') .")).check()
    source = (await box.read_file("difflib.py")).decode()

    def patch(old: str, new: str) -> bytes:
        before, after = (text.splitlines(keepends=True) for text in (source, source.replace(old, new)))
        return "".join(difflib.unified_diff(before, after, "a/difflib.py", "b/difflib.py")).encode()

    return {name: patch(*edit) for name, edit in CANDIDATES.items()}


async def main(arguments: argparse.Namespace) -> None:
    async with AsyncSandbox.create(file=arguments.file) as base:
        if arguments.project is None:
            patches = await set_up_difflib(base)
        else:
            patches = {path: Path(path).read_bytes() for path in arguments.patches}
            await base.upload(f"{arguments.project}/.")
        snapshot = await base.snapshot()
        candidates = {"unpatched": None, **patches}.items()
        scores = (score(snapshot, name, patch, arguments.test) for name, patch in candidates)
        print(*await asyncio.gather(*scores), sep="\n")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("project", nargs="?", help="a folder")
parser.add_argument("test", nargs="?", default="python3 -m doctest difflib.py", help="a command")
parser.add_argument("patches", nargs="*", help="files for `git apply`")
parser.add_argument("-f", "--file", help="a spec file, with the image and the set-up")
asyncio.run(main(parser.parse_args()))
