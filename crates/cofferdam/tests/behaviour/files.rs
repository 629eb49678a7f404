//! Reading, writing, listing and searching.

use std::io::Read;

use cofferdam::{Code, EntryKind, Part};
use cofferdam_lab::{Image, wait_until};
use rustix::process::{Pid, Signal, WaitOptions};
use serde_json::{Value, json};

use crate::library::{open, runtime};
use crate::process::{actions, assert_has, random_bytes, sha256};
use crate::world::{ALL, BOX, Backend, DOCKER, LINKS, MADE, ROOTED, World};

crate::cases! {
    ALL => [
        any_size_arrives_exactly,
        ranges_are_read,
        parallel_writes_leave_one_whole_content,
        a_write_whose_caller_dies_leaves_the_old_content,
        what_is_no_file_is_refused_at_once,
        files_and_grep_respect_gitignore_and_say_when_cut,
        a_file_call_goes_through_repair,
    ],
    &[Backend::Local] => [ctrl_c_wins_over_the_end_of_input_that_it_causes],
    MADE => [a_full_disk_leaves_the_old_content],
    ROOTED => [a_write_keeps_mode_owner_and_links, the_kernel_checks_access_as_the_user],
    LINKS => [a_large_transfer_resumes_in_flat_memory, the_library_has_the_small_calls],
    DOCKER => [file_calls_need_no_program],
    &[Backend::Local, Backend::DockerDirect] => [a_file_that_is_mounted_by_itself_is_overwritten_in_place],
}

fn any_size_arrives_exactly(world: &World) {
    world.up(&[]);
    for (size, path) in [0, (64 << 10) + 1, (128 << 10) + 1, 256 << 10, 50 << 20]
        .into_iter()
        .flat_map(|size| [(size, "a/b c/é"), (size, "/dev/shm/f")])
    {
        let content = random_bytes(size);
        let written = world.call("write", &[path], &content).json();
        assert_eq!((&written["size_after"], &written["atomic"]), (&json!(size), &json!(true)), "{written}");
        assert_eq!(world.sh(&format!("sha256sum < '{path}'")), format!("{}  -", sha256(&content)));
        assert!(world.read(path) == content);
    }
}

fn ranges_are_read(world: &World) {
    world.up(&[]);
    world.call("write", &["f"], b"one\ntwo\r\nthree\nfo\xffr").ok();
    for (options, expected) in [
        (&["--lines", "2:3"][..], &b"two\r\nthree\n"[..]),
        (&["--lines", "4:"], b"fo\xffr"),
        (&["--lines", "1"], b"one\n"),
        (&["--lines", "9:"], b""),
        (&["--offset", "4", "--length", "3", "--max-bytes", "3"], b"two"),
        (&["--offset", "1g"], b""),
    ] {
        let finished = world.cli(&[&["read", BOX, "f"], options].concat());
        assert_eq!((finished.status, &finished.stdout[..]), (0, expected), "{options:?}");
    }
    let read = world.call("read", &["f", "--lines", "4"], "").json();
    let expected = json!({"text": "fo\u{fffd}r", "bytes": 4, "omitted": 0, "lossy": true, "base64": "Zm//cg==", "size": 19, "replayed": false, "generation": 1, "repairs": []});
    assert_eq!(read, expected);
    world.call("read", &["f", "--lines", "3:2"], "").error("invalid_argument");
    world.call("read", &["/proc/self/status", "--max-bytes", "10"], "").error("limit_exceeded");
    let refused = world.cli(&["read", BOX, "f", "--max-bytes", "18"]);
    assert_eq!((refused.status, refused.text()), (125, String::new()));
}

fn parallel_writes_leave_one_whole_content(world: &World) {
    world.up(&[]);
    world.call("write", &["f"], [b'-'; 300_000]).ok();
    // Elsewhere each writer costs an exec or a login.
    let count = if world.backend.is_local() || world.backend == Backend::DockerDirect { 50 } else { 12 };
    let writers: Vec<_> = (0..count).map(|_| world.spawn(&["write", BOX, "f", "--patience", "2m"])).collect();
    std::thread::scope(|scope| {
        for (writer, byte) in writers.into_iter().zip(b'A'..) {
            scope.spawn(move || writer.finish_with(&[byte; 300_000]).ok());
        }
        for _ in 0..5 {
            let content = world.read("f");
            assert!(content == [content[0]; 300_000]);
        }
    });
    assert_eq!(world.sh("ls -A; wc -c < f"), "f\n300000");
}

fn a_write_whose_caller_dies_leaves_the_old_content(world: &World) {
    world.up(&[]);
    world.call("write", &["f"], "old").ok();
    let content = random_bytes(8_000_000);
    for (signal, id) in [(Signal::INT, "interrupted"), (Signal::KILL, "killed")] {
        let mut writer = world.spawn(&["write", BOX, "f", "--id", id]);
        writer.write(&content[..6_000_000]);
        writer.signal(signal);
        writer.child.wait().unwrap();
        assert_eq!(world.sh("cat f; echo; ls -A"), "old\nf");
    }
    for _ in 0..2 {
        world.call("write", &["f", "--id", "killed"], &content).ok();
    }
    world.call("write", &["f", "--id", "killed"], "other").error("id_conflict");
    assert!(world.read("f") == content);
}

fn ctrl_c_wins_over_the_end_of_input_that_it_causes(world: &World) {
    world.up(&[]);
    world.call("write", &["f"], "old").ok();
    for _ in 0..10 {
        let mut writer = world.spawn(&["write", BOX, "f"]);
        // More than a pipe holds, so the call is under way.
        writer.write(&[b'x'; 200_000]);
        let stdin = writer.child.stdin.take().unwrap();
        wait_until("the input to be read", || rustix::io::ioctl_fionread(&stdin) == Ok(0));
        // On waking it finds the signal and the end of its input at once.
        writer.signal(Signal::STOP);
        rustix::process::waitpid(Some(Pid::from_child(&writer.child)), WaitOptions::UNTRACED).unwrap();
        writer.signal(Signal::INT);
        drop(stdin);
        writer.signal(Signal::CONT);
        assert_eq!((writer.finish().status, world.read("f")), (130, b"old".to_vec()));
    }
}

fn a_full_disk_leaves_the_old_content(world: &World) {
    if world.backend == Backend::Ssh {
        world.host().run("mount -t tmpfs -o size=1m tmpfs /dev/shm");
        world.up(&[]);
    } else {
        world.up(&["--shm-size", "1m"]);
    }
    world.sh("cd /dev/shm; echo old > plain; echo old > linked; ln linked other");
    for (path, size) in
        [("/dev/shm/plain", 3_000_000), ("/dev/shm/linked", 700_000), ("/dev/shm/new", 3_000_000)]
    {
        assert_eq!(world.call("write", &[path], random_bytes(size)).error("no_space")["ran"], "no");
    }
    assert_eq!(world.sh("cd /dev/shm; cat plain linked; ls -A"), "old\nold\nlinked\nother\nplain");
}

fn what_is_no_file_is_refused_at_once(world: &World) {
    world.up(&[]);
    world.sh("mkdir folder; mkfifo fifo; touch readme.md; ln -s loop loop");
    for (path, code) in [
        ("folder", "is_directory"),
        ("fifo", "not_regular_file"),
        ("/dev/zero", "not_regular_file"),
        ("readme.md/x", "not_found"),
        ("loop", "invalid_argument"),
    ] {
        world.call("read", &[path], "").error(code);
        world.call("edit", &[path, "--old", "a", "--new", "b"], "").error(code);
        // Its stdin stays open, so it must not wait for the content.
        let mut write = world.spawn(&["write", BOX, path, "--json"]);
        assert_has(write.line(), code);
    }
    world.call("write", &["new/"], "").error("is_directory");
    assert_has(&world.call("read", &["README.md"], "").error("not_found")["hint"], "/workspace/readme.md");
    assert_eq!(world.sh("ls -A"), "fifo\nfolder\nloop\nreadme.md");
}

fn a_write_keeps_mode_owner_and_links(world: &World) {
    world.up(&[]);
    world.sh("echo old > script; chown 1000:1001 script; chmod 755 script; ln -s script link; ln -s later dangling; echo old > one; ln one two");
    for path in ["script", "link", "dangling"] {
        assert_eq!(world.call("write", &[path], path).json()["atomic"], true);
    }
    assert_eq!(
        world.sh("stat -c '%a %u:%g' script later; readlink link; cat script later"),
        "755 1000:1001\n644 0:0\nscript\nlinkdangling"
    );
    let written = world.call("write", &["one"], "x").json();
    assert_eq!(
        (&written["atomic"], &written["size_before"], world.sh("cat two")),
        (&json!(false), &json!(4), "x".into())
    );
}

fn the_kernel_checks_access_as_the_user(world: &World) {
    world.up(&[]);
    world.sh("mkdir own; echo old | tee own/read-only own/shared open secret >/dev/null; chown 1000 own own/read-only");
    world.sh("chmod 444 own/read-only; chmod 666 own/shared open; chmod 600 secret");
    for path in ["own/read-only", "secret", "new", "made/new"] {
        world.call("write", &[path, "-u", "1000"], "new").error("permission_denied");
    }
    world
        .call("edit", &["own/read-only", "-u", "1000", "--old", "old", "--new", "new"], "")
        .error("permission_denied");
    world.call("read", &["secret", "-u", "1000"], "").error("permission_denied");
    world.call("read", &["open", "-u", "nobdy"], "").error("user_not_found");
    for (path, atomic) in [("own/shared", false), ("open", false), ("own/new", true)] {
        assert_eq!(world.call("write", &[path, "-u", "1000"], "new\n").json()["atomic"], atomic, "{path}");
    }
    let script = "cat own/read-only secret own/shared open; stat -c %u own/shared open own/new";
    assert_eq!(world.sh(script), "old\nold\nnew\nnew\n0\n0\n1000");
}

fn a_file_that_is_mounted_by_itself_is_overwritten_in_place(world: &World) {
    let file = world.file("mounted", "old");
    world.up(&["-v", &format!("{file}:/workspace/f")]);
    assert_eq!(world.call("write", &["f"], "new").json()["atomic"], false);
    assert_eq!((std::fs::read(file).unwrap(), world.sh("ls -A")), (b"new".into(), "f".into()));
}

fn paths(results: &Value) -> Vec<&str> {
    results.as_array().unwrap().iter().map(|result| result["path"].as_str().unwrap()).collect()
}

fn files_and_grep_respect_gitignore_and_say_when_cut(world: &World) {
    world.up(&[]);
    world.sh(r"mkdir src build .git; printf 'build/\n*.log\n' > .gitignore; printf 'x\r\nNeedle(1)\r\n' > 'src/a: b.py'
               echo needle | tee src/skip.log build/out.py .git/config 'new
line' >/dev/null; printf 'needle\0' > binary");
    let listed = world.call("files", &[], "").json();
    assert_eq!(paths(&listed["entries"]), [".gitignore", "binary", "new\nline", "src", "src/a: b.py"]);
    assert_eq!(
        (&listed["truncated"], &listed["entries"][3]["kind"], &listed["entries"][4]["size"]),
        (&json!(false), &json!("directory"), &json!(14))
    );
    for (arguments, expected) in [
        (&["--glob", "*.py"][..], &["src/a: b.py"][..]),
        (&["--glob", "*.py", "--no-ignore"], &["build/out.py", "src/a: b.py"]),
        (&["/workspace/src"], &["/workspace/src/a: b.py"]),
        (&["--depth", "1", "--glob", "!*i*"], &["src"]),
    ] {
        assert_eq!(paths(&world.call("files", arguments, "").json()["entries"]), expected, "{arguments:?}");
    }
    assert_eq!(
        paths(&world.call("grep", &["-i", "needle"], "").json()["matches"]),
        ["new\nline", "src/a: b.py"]
    );
    assert_eq!(world.cli(&["grep", BOX, r"\(\d\)$", "src"]).ok(), "src/a: b.py:2:Needle(1)\n");
    assert_eq!(world.cli(&["grep", BOX, "-F", "e(", "src/a: b.py"]).ok(), "src/a: b.py:2:Needle(1)\n");
    let cut = world.call("grep", &["needle", "--no-ignore", "--limit", "2"], "").json();
    assert_eq!(
        (paths(&cut["matches"]), &cut["truncated"]),
        (vec![".git/config", "build/out.py"], &json!(true))
    );
    assert_has(world.cli(&["files", BOX, "--limit", "1"]).stderr, "more results");
    assert_eq!(world.call("grep", &["needle", "binary"], "").json()["skipped"], 1);
    world.call("grep", &["("], "").error("invalid_argument");
    world.call("files", &["--glob", "[a"], "").error("invalid_argument");
    world.call("files", &["absent"], "").error("not_found");

    world.sh(r#"mkdir odd; (head -c 9000000 /dev/zero | tr '\0' x; echo needle) > "odd/$(printf '\377')""#);
    let found = &world.call("grep", &["needle", "odd"], "").json()["matches"][0];
    assert_eq!(
        (&found["path_bytes"], &found["line"], &found["clipped"]),
        (&json!(b"odd/\xff"), &json!(1), &json!(true))
    );
    assert!(found["text"].as_str().unwrap().ends_with("xneedle"));
}

fn a_file_call_goes_through_repair(world: &World) {
    world.up(&[]);
    world.cli(&["stop", BOX]).ok();
    let written = world.call("write", &["f"], "x").json();
    assert_eq!((actions(&written), &written["generation"]), (vec![world.backend.revival()], &json!(2)));
    world.cli(&["stop", BOX]).ok();
    assert_eq!(actions(&world.call("read", &["absent"], "").json()), [world.backend.revival()]);
}

fn file_calls_need_no_program(world: &World) {
    world.try_up(Image::NoShell, &["--read-only"]).ok();
    world.call("write", &["a/f"], "one\n").ok();
    world.call("edit", &["a/f", "--old", "one", "--new", "two"], "").ok();
    assert_eq!(world.cli(&["grep", BOX, "two"]).ok(), "a/f:1:two\n");
    world.call("write", &["/f"], "").error("permission_denied");
}

fn a_large_transfer_resumes_in_flat_memory(world: &World) {
    world.up(&[]);
    let period = random_bytes(1_000_000);
    let mut writer = world.spawn(&["write", BOX, "f"]);
    for index in 0..100 {
        writer.write(&period);
        assert!(index % 30 != 15 || writer.cut_link());
    }
    assert!(writer.peak_memory_kib() < 32 << 10);
    writer.finish().ok();
    let (mut reader, mut buffer) = (world.spawn(&["read", BOX, "f"]), vec![0; period.len()]);
    let mut cuts = 0;
    for index in 0..100 {
        reader.stdout.as_mut().unwrap().read_exact(&mut buffer).unwrap();
        assert!(buffer == period, "megabyte {index} differs");
        // A TCP socket may hold 32 MB, so a cut may have to wait until the reader has drained the one cut before.
        cuts += usize::from(cuts < 3 && index >= 5 + 30 * cuts && reader.cut_link());
        assert!(index != 85 || reader.peak_memory_kib() < 32 << 10);
    }
    assert_eq!((cuts, reader.finish().ok()), (3, String::new()));
}

fn the_library_has_the_small_calls(world: &World) {
    world.up(&[]);
    let files = open(world).files();
    let calls = async move {
        files.mkdir("a/b").await?;
        files.mkdir("a/b").await?;
        files.write("a/b/f", "one\ntwo\n").await?;
        files.rename("a/b/f", "c/g").await?;
        let entry = files.stat("c/g").await?.value;
        assert_eq!(
            (entry.kind, entry.size, entry.mode, entry.path.to_str()),
            (EntryKind::File, 8, 0o644, Some("c/g"))
        );
        let mut line = Vec::new();
        assert_eq!(
            (files.read_into("c/g", Part::lines(2..), &mut line).await?.value, &line[..]),
            (8, &b"two\n"[..])
        );
        assert_eq!(files.mkdir("c/g").await.unwrap_err().code(), Code::AlreadyExists);
        assert_eq!(files.remove("a").await.unwrap_err().code(), Code::IsDirectory);
        assert_eq!(files.rename("absent", "d/e").await.unwrap_err().code(), Code::NotFound);
        files.remove_all("a").await?;
        assert_eq!(files.read("c/g").await?.value, b"one\ntwo\n");
        files.remove("c/g").await
    };
    let runtime = runtime();
    runtime.block_on(runtime.spawn(calls)).unwrap().unwrap();
    assert_eq!(world.sh("find ."), ".\n./c");
}
