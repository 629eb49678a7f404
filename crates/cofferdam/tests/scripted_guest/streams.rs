//! File calls and screenshots whose job behaves, and whose stdout does not.

use cofferdam_protocol::transfer::{MAX_DEPTH, Tally};
use cofferdam_protocol::*;
use serde_json::json;

use crate::frames::deep_nesting;
use crate::guest::Script;
use crate::host::{Host, Stdout};

crate::cases![
    a_screenshot_is_too_large,
    results_are_as_long_as_they_may_be,
    a_content_is_not_as_sent,
    a_content_has_no_end,
    a_content_is_past_its_limit,
    results_have_no_end,
    a_piece_is_of_the_wrong_kind,
    entries_have_impossible_numbers,
    a_download_names_a_path,
    a_download_is_too_deep,
    a_screenshot_is_not_as_described,
    a_screenshot_has_an_impossible_view,
];

const FILE_CALLS: [&str; 5] =
    ["read box file", "files box", "grep box x", "cp box:file out", "write box file"];

fn entry(name: &str, kind: Kind) -> Entry {
    Entry {
        name: name.as_bytes().to_vec().into(),
        kind,
        size: 0,
        mode: 0o755,
        uid: 0,
        gid: 0,
        modified: (0, 0),
        target: None,
    }
}

fn done() -> Piece {
    Piece::Done(Summary::default())
}

fn a_content_is_not_as_sent() {
    let host = Host::new().against(|link| {
        let is_download = link.number > 0;
        link.started()?.pieces(is_download.then(|| Piece::Entry(entry("file", Kind::File))).as_slice())?;
        link.print(&encode(&Piece::Data, b"new"))?
            .pieces(&[Piece::EndOfData { length: 3, checksum: 0 }, done()])?
            .exit(0)
    });
    host.run("read box file --json").is_violation("as it was sent");
    std::fs::write(host.path("out"), "old").unwrap();
    host.run("cp box:file out").is_violation("as it was sent");
    assert_eq!(std::fs::read(host.path("out")).unwrap(), b"old");
}

fn a_content_has_no_end() {
    let host = Host::new().against(|link| link.started()?.exit(0));
    for call in FILE_CALLS {
        host.run(call).fails("guest_unavailable");
    }
}

fn a_content_is_past_its_limit() {
    let host = Host::new().against(|link| {
        link.started()?.print(&encode(&Piece::Data, &[b'x'; MAX_PAYLOAD]).repeat(65))?.exit(0)
    });
    host.run("read box file --json").is_violation("as it was sent");
}

fn results_have_no_end() {
    let host = Host::new().against(|link| {
        let result = match link.number {
            0 => Piece::Entry(entry("file", Kind::File)),
            _ => Piece::Match { path: b"file".to_vec().into(), line: 1, clipped: false, is_context: None },
        };
        link.started()?.print(&encode(&result, &[]).repeat(100_000))?.await_cancel()
    });
    host.run("files box").is_violation("as it was sent");
    host.run("grep box x").is_violation("as it was sent");
}

/// They come to more than the memory cap.
fn results_are_as_long_as_they_may_be() {
    let mut host = Host::new().against(|link| {
        let result = encode(&Piece::Entry(entry(&"x".repeat(10_000), Kind::File)), &[]);
        link.started()?.print(&result.repeat(10_000))?.pieces(&[done()])?.exit(0)
    });
    host.stdout = Stdout::Discarded;
    assert!(host.run("files box").succeeded().stderr.contains("more results"));
}

fn a_piece_is_of_the_wrong_kind() {
    let scripts: [Script; 3] = [
        |link| link.started()?.pieces(&[Piece::EndOfFolder, done()])?.exit(0),
        |link| link.started()?.print(&[0xff; 100])?.exit(0),
        |link| {
            link.started()?
                .print(&crate::guest::frame(&[&[0x82, 0], &deep_nesting(MAX_HEADER - 2)[..]].concat(), &[]))?
                .exit(0)
        },
    ];
    for script in scripts {
        let host = Host::new().against(script);
        for call in FILE_CALLS {
            host.run(call).fails("protocol_violation");
        }
    }
}

fn entries_have_impossible_numbers() {
    let mut host = Host::new().against(|link| {
        let (size, mode, modified) = (u64::MAX, u32::MAX, (i64::MAX, u32::MAX));
        let is_download = link.number == 0;
        link.started()?.pieces(&[Piece::Entry(Entry {
            size,
            mode,
            modified,
            ..entry("file", Kind::File)
        })])?;
        link.pieces(is_download.then(|| Tally::default().end()).as_slice())?;
        link.pieces(&[Piece::Done(Summary {
            bytes: size,
            files: size,
            skipped: size,
            ..Summary::default()
        })])?
        .exit(0)
    });
    let copied = host.run("cp box:file out --json").json();
    assert_eq!(json!([copied["files"], copied["bytes"]]), json!([1, 0]));
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&host.path("out").metadata().unwrap()) & 0o7777, 0o777);
    assert_eq!(host.run("files box --json").json()["entries"][0]["size"], u64::MAX);
    assert!(host.tool("list_files", json!({})).json()["result"]["text"].is_string());
}

fn a_download_names_a_path() {
    let host = Host::new().against(|link| {
        let entries = [entry("tree", Kind::Folder), entry("../outside", Kind::File)].map(Piece::Entry);
        link.started()?
            .pieces(&entries)?
            .pieces(&[Tally::default().end(), Piece::EndOfFolder, done()])?
            .exit(0)
    });
    host.run("cp box:tree out").is_violation("as it was sent");
    assert!(host.path("out").exists() && !host.path("outside").exists());
}

fn a_download_is_too_deep() {
    let host = Host::new().against(|link| {
        link.started()?.pieces(&vec![Piece::Entry(entry("a", Kind::Folder)); 100 * MAX_DEPTH])?.exit(0)
    });
    host.run("cp box:tree out").is_violation("as it was sent");
}

fn picture(view: View, size: u32) -> Vec<u8> {
    let png = [&b"\x89PNG\r\n\x1a\n\0\0\0\x0dIHDR"[..], &size.to_be_bytes(), &size.to_be_bytes()].concat();
    to_bytes(&Picture { view, display: ":0".into(), png: png.into() })
}

fn a_screenshot_is_not_as_described() {
    let scripts: [Script; 4] = [
        |link| link.started()?.print(b"<svg/>")?.exit(0),
        |link| link.started()?.print(&picture(View::whole(0, (1, 1)), 60_000))?.exit(0),
        |link| link.started()?.print(&picture(View::whole(0, (60_000, 60_000)), 60_000))?.exit(0),
        |link| {
            // The picture's list of fields gets a fourth.
            let picture = picture(View::whole(0, (1, 1)), 1);
            link.started()?.print(&[&[0x84], &picture[1..], &deep_nesting(8 << 20)].concat())?.exit(0)
        },
    ];
    for script in scripts {
        let host = Host::new().against(script);
        host.run("screenshot box out.png").fails("protocol_violation");
        assert!(!host.path("out.png").exists());
    }
}

fn a_screenshot_has_an_impossible_view() {
    let mut host = Host::new().against(|link| {
        let view = View {
            server: 0,
            screen: (0, 0),
            origin: (i32::MAX, i32::MIN),
            region: (u32::MAX, 0),
            image: (1, 1),
        };
        link.started()?.print(&picture(view, 1))?.exit(0)
    });
    assert_eq!(host.tool("screenshot", json!({})).json()["result"]["width"], 1);
}

/// A screenshot may have 64 MiB, so this needs a higher cap. The guest sends more than that cap.
fn a_screenshot_is_too_large() {
    const MEMORY_CAP: usize = 4 * MAX_PNG;
    let mut host = Host::new().against(|link| {
        link.started()?;
        (0..=MEMORY_CAP / MAX_PAYLOAD).try_for_each(|_| link.print(&[0; MAX_PAYLOAD]).map(drop))?;
        link.exit(0)
    });
    host.memory_cap = MEMORY_CAP as u64;
    host.run("screenshot box out.png").is_violation("no known form");
}
