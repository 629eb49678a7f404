//! Edits from end to end. The forms of diffs are tested where they are parsed.

use cofferdam_lab::Direction;
use serde_json::json;

use crate::process::assert_has;
use crate::world::{ALL, BOX, Backend, World};

crate::cases! {
    ALL => [untouched_bytes_stay, a_refusal_shows_the_nearest_lines_and_changes_nothing, concurrent_edits_lose_no_update],
    &[Backend::Local] => [an_edit_is_made_once_across_cuts_and_repeats, an_oversized_edit_is_refused],
}

fn untouched_bytes_stay(world: &World) {
    world.up(&[]);
    world.call("write", &["f"], b"\xef\xbb\xbfone\r\ncaf\xe9\r\ntwo\r\nthree").ok();
    let edited = world.call("edit", &["f"], "```diff\n@@\n-two\n+2\n+2.5\n three\n```\n").json();
    assert_eq!(
        edited,
        json!({"size_before": 24, "size_after": 27, "atomic": true, "hunks": 1, "line": 3, "replayed": false, "generation": 1, "repairs": []})
    );
    assert_eq!(world.read("f"), b"\xef\xbb\xbfone\r\ncaf\xe9\r\n2\r\n2.5\r\nthree");
    world.call("edit", &["new/file"], "--- /dev/null\n+++ b/new/file\n@@ -0,0 +1 @@\n+made\n").ok();
    assert_eq!(world.read("new/file"), b"made\n");
}

fn a_refusal_shows_the_nearest_lines_and_changes_nothing(world: &World) {
    const CONTENT: &str = "host = a\nport = 99\nretry = 1\nretry = 1\n";
    world.up(&[]);
    world.call("write", &["f"], CONTENT).ok();
    let error = world
        .call("edit", &["f"], "@@\n-host = a\n+host = b\n@@\n-port = 80\n+port = 81\n")
        .error("edit_no_match");
    assert_has(&error["hint"], "port = 99");
    world.call("edit", &["f", "--old", "retry", "--new", "tries"], "").error("edit_ambiguous");
    world.call("edit", &["f"], "this is no diff").error("invalid_argument");
    world.call("edit", &["g", "--old", "a", "--new", "b"], "").error("not_found");
    assert_eq!(world.read("f"), CONTENT.as_bytes());
    assert_eq!(
        world.call("edit", &["f", "--old", "retry", "--new", "tries", "--all"], "").json()["hunks"],
        2
    );
}

fn concurrent_edits_lose_no_update(world: &World) {
    world.up(&[]);
    world.sh("seq -f '<%g>' 30 > f 2>/dev/null || for i in $(seq 30); do echo \"<$i>\"; done > f; seq 200000 >> f; ln -s f link");
    let edit = |n: u32| {
        world.spawn(&[
            "edit",
            BOX,
            if n.is_multiple_of(2) { "f" } else { "link" },
            "--old",
            &format!("<{n}>"),
            "--new",
            "done",
        ])
    };
    (1..=30).map(edit).collect::<Vec<_>>().into_iter().for_each(|edit| drop(edit.finish().ok()));
    assert_eq!(world.sh("grep -c done f"), "30");
}

fn an_edit_is_made_once_across_cuts_and_repeats(world: &World) {
    let proxy = world.up_behind_proxy();
    world.call("write", &["f"], "end").ok();
    let mut edits = 0;
    for direction in [Direction::ToServer, Direction::ToClient] {
        for byte in (0..).step_by(3) {
            proxy.cut_after(direction, byte);
            world.call("edit", &["f", "--old", "end", "--new", "+end"], "").ok();
            edits += 1;
            if proxy.disarm() {
                break;
            }
        }
    }
    // Another caller comes by while this one's link is down, and must leave its result to it.
    world.sh("seq 50000 > numbers");
    let mut reader = world.spawn(&["read", BOX, "numbers"]);
    assert_eq!(reader.line(), "1\n");
    reader.freeze();
    proxy.cut();
    world.sh("true");
    reader.signal(rustix::process::Signal::CONT);
    assert_eq!(reader.finish().ok().lines().count(), 49_999);

    let keyed = |new| world.call("edit", &["f", "--id", "k", "--old", "end", "--new", new], "");
    assert_eq!(keyed("+end").ok().replace(r#""replayed":false"#, r#""replayed":true"#), keyed("+end").ok());
    keyed("other").error("id_conflict");
    assert_eq!(world.read("f"), format!("{}end", "+".repeat(edits + 1)).as_bytes());
}

fn an_oversized_edit_is_refused(world: &World) {
    world.up(&[]);
    world.sh("truncate -s 65M large; touch small");
    world.call("edit", &["large", "--old", "a", "--new", "b"], "").error("limit_exceeded");
    world.call("edit", &["small"], vec![b'+'; 9 << 20]).error("limit_exceeded");
}
