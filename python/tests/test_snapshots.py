import pickle

import pytest

from cofferdam import AsyncSandbox, Changed, CofferdamError, Sandbox
from serving import ok, refused


def code_of(call, *arguments, **options):
    with pytest.raises(CofferdamError) as caught:
        call(*arguments, **options)
    return caught.value.code


def test_a_snapshot_is_restored_compared_and_forked(box):
    box.write_file("a.txt", "one\n")
    snap = pickle.loads(pickle.dumps(box.snapshot()))
    assert (snap.covers, snap.bytes >= 4, snap.label) == (("workspace", "root"), True, None)
    box.exec("echo two >> a.txt; touch $'\\xff'")
    patch = box.diff()
    assert "+two\n" in patch
    assert [(it.path, it.change, it.lines) for it in patch.changes] == [
        ("a.txt", "modified", (1, 0)),
        ("\udcff", "added", (0, 0)),
    ]
    assert box.diff(snap, stat=True, exclude="?") == "modified a.txt (+1 -0)\n"
    with box.fork(env={"WHO": "fork"}) as fork, Sandbox.create(snapshot=snap) as other:
        assert fork.exec("cat a.txt; echo $WHO; rm a.txt").stdout.text == "one\ntwo\nfork\n"
        assert other.read_file("a.txt") == b"one\n"
    assert [status.name for status in Sandbox.list()] == [box.name]
    restored = box.restore(snap)
    assert (box.diff(), restored.snapshot) == ("", snap.id)
    assert box.undo(restored).snapshot == restored.previous and box.diff() == patch
    assert code_of(box.restore, "nothing") == "snapshot_not_found"


def test_a_label_keeps_a_snapshot_until_it_is_removed(transport):
    with Sandbox.create() as box:
        box.write_file("a", "kept")
        box.snapshot()
        first, again = box.snapshot("base", id="once"), box.snapshot("base", id="once")
        assert (again.id, again.replayed, len(box.snapshots())) == (first.id, True, 2)
    assert [snapshot.id for snapshot in Sandbox.list_snapshots()] == [first.id]
    with Sandbox.create(snapshot="base") as box:
        assert (box.read_file("a"), Sandbox.remove_snapshot("base")) == (b"kept", False)
    assert Sandbox.list_snapshots() == []


def test_tracked_results_name_what_changed(transport):
    with Sandbox.create(track=True) as box:
        assert box.write_file("a", "1").changed == (Changed(path="a", change="added"),)
        removal = box.exec("rm a")
        assert (removal.changed, box.exec("ls").changed) == ((Changed(path="a", change="deleted"),), ())
        assert (box.undo().undone, box.read_file("a")) == (removal.id, b"1")


def test_changes_to_a_copy_are_applied(tmp_path):
    (tmp_path / "a").write_text("1\n")
    with Sandbox.create(copy=tmp_path) as box:
        box.exec("echo 2 > a; touch junk")
        assert (tmp_path / "a").read_text() == "1\n"
        assert box.apply(exclude="junk").changes == (Changed(path="a", change="modified"),)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a", "2\n")]


@pytest.mark.anyio
async def test_an_asynchronous_fork_goes_with_its_block(async_box):
    await async_box.write_file("a", "1")
    async with async_box.fork(name="child") as fork:
        assert (fork.name, await fork.read_file("a")) == ("child", b"1")
    assert [status.name for status in await AsyncSandbox.list()] == [async_box.name]


def test_a_server_lends_its_folders_only_by_its_policy(api, tmp_path):
    refused(api.put("/v1/sandboxes/copy", json={"copy": str(tmp_path)}), 403, "forbidden")
    refused(api.post("/v1/sandboxes/dev/apply", json={}), 403, "forbidden")
    assert ok(api.get("/v1/snapshots")) == []
