import errno
import os
import pickle
from datetime import UTC, datetime

import pytest

from cofferdam import CofferdamError, InvalidArgumentError, Sandbox


def test_content_comes_back_whole_or_in_part(box):
    content = os.urandom(3 << 20)
    written = box.write_file("deep/a.bin", memoryview(content))
    assert (written.size_before, written.size_after, written.atomic) == (None, len(content), True)
    assert box.read_file("deep/a.bin") == content
    assert box.read_file("deep/a.bin", offset=5, length=3) == content[5:8]
    box.write_file("lines", "1\n2\né\n")
    assert (box.read_file("lines", lines=(2, 2)), box.read_file("lines", lines=(3, None))) == (
        b"2\n",
        "é\n".encode(),
    )
    with pytest.raises(CofferdamError, match="limit_exceeded"):
        box.read_file("lines", max_bytes=2)
    with pytest.raises(TypeError, match="str or bytes"):
        box.write_file("lines", 5)


def test_edits(box):
    box.write_file("a", "x\ny\nx\n")
    with pytest.raises(CofferdamError, match="edit_ambiguous"):
        box.edit_file("a", old="x", new="z")
    assert box.edit_file("a", old="x", new="", all=True).hunks == 2
    box.edit_file("a", diff="@@\n-y\n+w\n")
    assert box.read_file("a") == b"\nw\n\n"
    with pytest.raises(InvalidArgumentError, match="old and new"):
        box.edit_file("a", old="w")


def test_listing_and_searching(box):
    box.exec(
        r"mkdir -p src/in; echo 'a.C' > src/a.py; echo abc > src/in/b.py; touch $(printf '\377.txt')"
    ).check()
    assert [entry.path for entry in box.list_files(glob="*.py")] == ["src/a.py", "src/in/b.py"]
    assert [os.fsencode(entry.path) for entry in box.list_files(depth=1)] == [b"src", b"\xff.txt"]
    assert box.list_files(limit=1).truncated
    assert len(box.grep("a.c", "src", ignore_case=True)) == 2
    [match] = box.grep("a.c", ignore_case=True, fixed_strings=True)
    assert (match.path, match.line, match.text) == ("src/a.py", 1, "a.C")


def test_folders_and_names(box):
    box.mkdir("a/b")
    box.exec("printf 123 > a/f; chmod 640 a/f; touch -d @86400 a/f").check()
    box.rename("a/f", "a/b/g")
    entry = box.stat("a/b/g")
    assert (entry.kind, entry.size, entry.mode) == ("file", 3, 0o640)
    assert entry.modified == datetime(1970, 1, 2, tzinfo=UTC)
    box.remove_file("a/b/g")
    with pytest.raises(IsADirectoryError):
        box.remove_file("a")
    box.remove_file("a", recursive=True)
    assert list(box.list_files()) == []


def test_trees_are_copied_both_ways(box, tmp_path):
    (tmp_path / "up/sub").mkdir(parents=True)
    (tmp_path / "up/sub/kept").write_text("kept")
    (tmp_path / "up/skipped.log").write_text("skipped")
    assert box.upload(tmp_path / "up", exclude="*.log").files == 1
    assert box.download("up", tmp_path / "down").bytes == 4
    assert (tmp_path / "down/sub/kept").read_text() == "kept"
    assert os.listdir(tmp_path / "down") == ["sub"]


def test_errors_are_pythons_own_too(box):
    with pytest.raises(FileNotFoundError) as caught:
        box.read_file("absent")
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert isinstance(error, CofferdamError)
        assert (error.code, error.errno, error.filename) == ("not_found", errno.ENOENT, "absent")
        assert error.hint and error.hint in str(error)
    with pytest.raises(IsADirectoryError):
        box.read_file(".")


@pytest.mark.usefixtures("transport")
def test_access_is_the_users(docker):
    with Sandbox.create(image="localhost/non-root") as box:
        box.write_file("/root/secret", "s", user="root")
        with pytest.raises(PermissionError):
            box.read_file("/root/secret")
        assert box.exec("cat /root/secret", user="root").stdout.text == "s"


def test_names_stay_text(box, tmp_path):
    names = ['"quoted"', "null", "a b+c&path=d#e%41?", '["é"]']
    for name in names:
        box.write_file(name, name, id=f"é {name} '", label={"k": name})
        box.edit_file(name, old=name, new=f"{name}!")
        assert box.read_file(name).decode() == f"{name}!"
        assert box.transcript(label={"k": name})[0].details["id"] == f"é {name} '"
    assert sorted(entry.path for entry in box.list_files()) == sorted(names)
    assert (len(box.grep("")), len(box.list_files(limit=0)), len(box.list_files(depth=0))) == (4, 0, 0)
    assert box.download(".", tmp_path, exclude="null").files == 3
    with pytest.raises(InvalidArgumentError, match="cannot be an id"):
        box.mkdir("a", id="a\r\nX: y")


def test_a_copy_that_cannot_be_made_says_why(box, tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        box.upload(tmp_path / "absent")
    with pytest.raises(FileNotFoundError, match="absent"):
        box.download("absent", tmp_path)
    assert (list(box.list_files()), os.listdir(tmp_path)) == ([], [])


def test_grep_gives_context(box):
    box.write_file("a", "1\n2\n3\n4\n")
    assert [(match.text, match.is_context) for match in box.grep("2", context=1)] == [
        ("1", True),
        ("2", False),
        ("3", True),
    ]
