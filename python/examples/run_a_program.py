"""Writes a program, runs it, fixes it and runs it again. Give an image that has Python, or none."""

import sys

from cofferdam import Sandbox

with Sandbox.create(image=sys.argv[1] if len(sys.argv) > 1 else None) as box:
    box.write_file("answer.py", "print(6 * seven)\n")
    failed = box.exec("python3 answer.py", timeout=10)
    print(failed.exit_code, failed.stderr.text.splitlines()[-1])

    box.edit_file("answer.py", old="seven", new="7")
    print(box.exec(["python3", "answer.py"]).check().stdout.text, end="")
