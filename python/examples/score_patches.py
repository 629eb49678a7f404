"""Sets a project up once, and scores patches of it in parallel, each in a sandbox of its own.

    python score_patches.py PROJECT "TEST COMMAND" PATCH...

With no arguments, the project is Python's own difflib, and its tests are its doctests.
With COFFERDAM_URL and COFFERDAM_TOKEN set, the sandboxes are a server's.
"""

import asyncio
import difflib
import sys
from pathlib import Path

from cofferdam import AsyncSandbox, CofferdamError, Snapshot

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


async def score(snapshot: Snapshot, patch: bytes, test: str) -> str:
    async with AsyncSandbox.create(snapshot=snapshot) as box:
        try:
            await box.edit_file(".", diff=patch)
        except CofferdamError as error:
            # Any other error is the sandbox's, and must not count against the patch.
            if error.code not in (
                "edit_no_match",
                "edit_ambiguous",
                "not_found",
                "already_exists",
                "invalid_argument",
            ):
                raise
            return "does not apply"
        receipt = await box.exec(test, timeout=600)
        return "passes" if receipt.returncode == 0 else "fails"


async def set_up_difflib(box: AsyncSandbox) -> tuple[str, dict[str, bytes]]:
    (await box.exec("cp $(python3 -c 'import difflib; print(difflib.__file__)') .")).check()
    source = (await box.read_file("difflib.py")).decode()

    def patch(old: str, new: str) -> bytes:
        before, after = (text.splitlines(keepends=True) for text in (source, source.replace(old, new)))
        return "".join(difflib.unified_diff(before, after, "a/difflib.py", "b/difflib.py")).encode()

    return "python3 -m doctest difflib.py", {name: patch(*edit) for name, edit in CANDIDATES.items()}


async def set_up(box: AsyncSandbox, project: str, test: str, *patches: str) -> tuple[str, dict[str, bytes]]:
    await box.upload(f"{project}/.")
    return test, {path: Path(path).read_bytes() for path in patches}


async def main() -> None:
    async with AsyncSandbox.create() as base:
        test, patches = await (set_up(base, *sys.argv[1:]) if sys.argv[1:] else set_up_difflib(base))
        snapshot = await base.snapshot()
        scores = await asyncio.gather(*(score(snapshot, patch, test) for patch in patches.values()))
    for name, result in zip(patches, scores, strict=True):
        print(name, result)


asyncio.run(main())
