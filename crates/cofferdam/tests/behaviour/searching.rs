//! What the file tools show a model: text in its encodings, images, what is left out, and patches of several files.

use std::io::Cursor;

use base64::Engine;
use serde_json::json;

use crate::doors::Agent;
use crate::process::{assert_has, random_bytes};
use crate::world::{ALL, BOX, Backend, World};

crate::cases! {
    ALL => [
        read_search_and_edit_agree_about_encodings,
        what_is_named_is_found_and_what_is_ignored_is_counted,
        matches_come_with_their_context,
        a_patch_of_several_files_applies_whole,
    ],
    &[Backend::Local] => [images_are_shown_within_bounds, a_patch_changes_the_files_that_it_names, a_glob_may_repeat_the_path,  a_patch_that_fails_late_is_taken_back],
}

fn read_search_and_edit_agree_about_encodings(world: &World) {
    let mut agent = Agent::on_new_sandbox(world);
    let utf16 =
        |text: &str, order: fn(u16) -> [u8; 2]| -> Vec<u8> { text.encode_utf16().flat_map(order).collect() };
    for order in [u16::to_le_bytes, u16::to_be_bytes] {
        world.call("write", &["wide"], utf16("\u{feff}é\r\nk=1\r\n", order)).ok();
        assert_eq!(agent.text("grep", json!({"pattern": "^k=1$"})), "wide:2:k=1");
        assert_eq!(agent.call("edit_file", json!({"path": "wide", "old": "k=1", "new": "k=ü"}))["line"], 2);
        assert_eq!(agent.call("read_file", json!({"path": "wide"}))["content"], "é\r\nk=ü\r\n");
        assert_eq!(
            agent.text("read_file", json!({"path": "wide", "offset": 2})),
            "2\tk=ü\r\n[Lines 2 to 2 of 2.]"
        );
        assert_eq!(world.read("wide"), utf16("\u{feff}é\r\nk=ü\r\n", order));
    }
    let refused = [
        (b"caf\xe9\nk=1\n".to_vec(), "k=1", "k=é", "invalid_argument", "not UTF-8"),
        (b"caf\xe9\nk=1\n".to_vec(), "café", "tea", "edit_no_match", "not UTF-8"),
        (utf16("k=1\n", u16::to_le_bytes), "k", "key", "invalid_argument", "UTF-16 with no BOM"),
    ];
    for (content, old, new, code, cause) in refused {
        world.call("write", &["f"], &content).ok();
        assert_has(agent.error("edit_file", json!({"path": "f", "old": old, "new": new}), code), cause);
        assert_eq!(world.read("f"), content);
    }
    world.call("write", &["f"], "é\nk=1\n").ok();
    assert_has(
        &world.call("edit", &["f"], b"-k=1\n+k=\xe9\n").error("invalid_argument")["message"],
        "the file is UTF-8",
    );
}

fn what_is_named_is_found_and_what_is_ignored_is_counted(world: &World) {
    let mut agent = Agent::on_new_sandbox(world);
    world.sh(r"mkdir -p build gi/.git/info; printf '.env\nbuild/\n*.log\n' > .gitignore; mkfifo gi/.gitignore gi/.git/info/exclude
        for f in .env build/out.txt a.log; do echo key > $f; done; echo other > gi/f");
    let mut list = |glob| agent.text("list_files", json!({"glob": glob}));
    for (glob, found) in
        [(".env", ".env"), ("**/.env", ".env"), ("build/*.txt", "build/out.txt"), ("./a.log", "a.log")]
    {
        assert_eq!(list(glob).lines().next(), Some(found));
    }
    assert_eq!(
        list("*.log"),
        "No files.\n[Files and folders ignored by .gitignore: 2. no_ignore: true takes them in.]"
    );
    let nothing = agent.call("grep", json!({"pattern": "key"}));
    assert_eq!((&nothing["matches"], &nothing["ignored"]), (&json!([]), &json!(3)));
    assert_eq!(agent.text("grep", json!({"pattern": "key", "path": "build"})), "build/out.txt:1:key");
    assert_eq!(agent.text("grep", json!({"pattern": "other", "path": "gi"})), "gi/f:1:other");
    assert_has(
        agent.text("grep", json!({"pattern": "other", "path": "gi", "glob": "*.py"})),
        "the globs left out",
    );
    assert_has(world.cli(&["grep", BOX, "key"]).stderr, "--no-ignore");
}

fn matches_come_with_their_context(world: &World) {
    let mut agent = Agent::on_new_sandbox(world);
    world.sh("seq 12 > f");
    let text = agent.text("grep", json!({"pattern": "^(2|4|9)$", "context": 1}));
    assert_eq!(text, "f-1-1\nf:2:2\nf-3-3\nf:4:4\nf-5-5\n--\nf-8-8\nf:9:9\nf-10-10");
    assert_eq!(world.cli(&["grep", BOX, "^6", "-B", "2"]).ok(), "f-4-4\nf-5-5\nf:6:6\n");
    assert_has(agent.text("grep", json!({"pattern": r"2\|4"})), "write a|b");
}

fn a_patch_of_several_files_applies_whole(world: &World) {
    let mut agent = Agent::on_new_sandbox(world);
    let git = "diff --git a/s/a b/s/a\n--- a/s/a\n+++ b/s/a\n@@ -2 +2 @@\n-2\n+two\n\
        diff --git a/gone b/gone\ndeleted file mode 100644\n--- a/gone\n+++ /dev/null\n@@ -1 +0,0 @@\n-1\n\
        diff --git a/old b/t/moved\nsimilarity index 100%\nrename from old\nrename to t/moved\n\
        diff --git a/new b/new\nnew file mode 100644\n--- /dev/null\n+++ b/new\n@@ -0,0 +1 @@\n+n\n";
    let envelope = "*** Begin Patch\n*** Update File: s/a\n@@\n-2\n+two\n*** Delete File: gone\n\
        *** Update File: old\n*** Move to: t/moved\n*** Add File: new\n+n\n*** End Patch\n";
    for (diff, path) in [(git, None), (envelope, None), (git, Some("s/a"))] {
        world.sh("rm -rf ./*; mkdir s; seq 2 > s/a; seq 1 > gone; echo o > old; chmod 755 old");
        let text = agent.text("edit_file", json!({"diff": diff, "path": path}));
        assert_eq!(
            text,
            "Patched 5 files.\ns/a: modified from line 2\ngone: deleted\nt/moved: added\nold: deleted\nnew: added"
        );
        assert_eq!(world.sh("ls -A; cat s/a t/moved new; test -x t/moved"), "new\ns\nt\n1\ntwo\no\nn");
    }
    assert_has(
        agent.error("edit_file", json!({"diff": "@@\n-n\n+m\n"}), "invalid_argument"),
        "does not name",
    );
}

fn a_patch_changes_the_files_that_it_names(world: &World) {
    let mut agent = Agent::on_new_sandbox(world);
    let diff = world.sh(
        r#"git init -q; mkdir s; for f in é 'ü ü' s/a s/b run; do seq 3 > "$f"; echo "$f" >> "$f"; done; git add -A
        git -c user.name=a -c user.email=a@localhost commit -qm first
        echo 4 >> é; rm 'ü ü'; mv run 'r"ñ'; echo new > ö; : > ä; chmod +x s/b; git add -A; git write-tree > .git/wanted
        git diff --cached; git reset -q --hard"#,
    );
    let text = agent.text("edit_file", json!({"diff": diff}));
    assert!(text.contains("\ns/b: modified\n") && text.contains("\nö: added"), "{text}");
    world.sh("git add -A; git write-tree | cmp - .git/wanted");

    for (path, diff, cause) in [
        ("s", "*** Add File: s/new\n+n\n", "would be applied inside s"),
        ("s/a", "*** Update File: s/b\n-1\n+one\n", "none of the files"),
        (".", "*** Add File: ~/new\n+n\n", "cannot name ~/new"),
        (".", "--- a/s/a\r+++ b/s/a\r@@\r-1\r+one\r", "bare CR"),
    ] {
        assert_has(agent.error("edit_file", json!({"path": path, "diff": diff}), "invalid_argument"), cause);
    }
    world.sh("git add -A; git write-tree | cmp - .git/wanted");
    let inside = json!({"path": "s", "diff": "*** Add File: new\n+n\n"});
    assert_eq!(agent.text("edit_file", inside), "Patched 1 file.\ns/new: added");
}

fn a_glob_may_repeat_the_path(world: &World) {
    let mut agent = Agent::on_new_sandbox(world);
    world.sh("mkdir -p src/in; echo k | tee src/a.py src/in/b.py top.py");
    for (path, glob) in [("src", "in/*.py"), ("src/", "src/in/*.py"), (".", "/workspace/src/in/**/*.py")] {
        assert_eq!(agent.text("list_files", json!({"path": path, "glob": glob})), "src/in/b.py");
    }
    assert_has(agent.text("grep", json!({"pattern": "k", "glob": "src/"})), "Write src/**");
    assert_has(agent.text("grep", json!({"pattern": r"k\nk"})), "Each line is searched by itself");
    world.sh("seq 20 > f");
    assert_has(agent.text("grep", json!({"pattern": "5", "limit": 1, "context": 1})), "more than these 1.");
}

fn a_patch_that_fails_late_is_taken_back(world: &World) {
    let mut agent = Agent::on_new_sandbox(world);
    world.sh("mkdir locked; seq 1 | tee a b > locked/c; chown 1000 . a b");
    let diff =
        "*** Update File: a\n-1\n+2\n*** Delete File: b\n*** Add File: n/d\n+1\n*** Delete File: locked/c\n";
    agent.error("edit_file", json!({"diff": diff, "user": "1000"}), "permission_denied");
    assert_eq!(world.sh("ls -A; cat a b"), "a\nb\nlocked\n1\n1");
}

fn images_are_shown_within_bounds(world: &World) {
    let mut agent = Agent::on_new_sandbox(world);
    for (width, height, media_type) in [(3, 2, "image/png"), (2_400, 200, "image/jpeg")] {
        let (mut png, pixels) = (Vec::new(), random_bytes(width * height * 3));
        image::RgbImage::from_raw(width as u32, height as u32, pixels)
            .unwrap()
            .write_to(&mut Cursor::new(&mut png), image::ImageFormat::Png)
            .unwrap();
        world.call("write", &["picture"], &png).ok();
        let read = agent.call("read_file", json!({"path": "picture"}));
        assert_eq!((&read["media_type"], &read["width"]), (&json!(media_type), &json!(width)));
        let shown =
            base64::engine::general_purpose::STANDARD.decode(read["image"].as_str().unwrap()).unwrap();
        assert!(
            shown.len() <= 1 << 20
                && image::load_from_memory(&shown).unwrap().width() == width.min(2_000) as u32
        );
        world.call("write", &["picture"], &png[..40]).ok();
        assert_has(agent.text("read_file", json!({"path": "picture"})), "damaged image");
    }
}
