//! Bad input is refused before anything is made, and files work as people save them.

use cofferdam_lab::Image;

use crate::process::assert_has;
use crate::world::{BOX, Backend, World};

crate::cases! {
    &[Backend::Local] => [
        a_bad_value_is_named_with_the_nearest_good_one,
        files_work_as_people_save_them,
        a_bad_file_is_named_with_its_line,
        every_error_code_is_in_the_manual,
    ],
}

fn a_bad_value_is_named_with_the_nearest_good_one(world: &World) {
    world.file("project/file", "");
    for (arguments, value, near) in [
        (&["up", "my box!"][..], "my box!", "my-box"),
        (&["up", "../x"], "../x", "\"x\""),
        (&["up", BOX, "--memory", "2gigs"], "2gigs", "2g"),
        (&["up", BOX, "--memory", "512"], "512", "512m"),
        (&["up", BOX, "--ttl", "5 mn"], "5 mn", "5m"),
        (&["up", BOX, "--repair", "save"], "save", "safe"),
        (&["up", BOX, "--cap-drop", "chwon"], "chwon", "CHOWN"),
        (&["up", BOX, "--workdir", "app"], "app", "/app"),
        (&["up", BOX, "-v", "./projct:/w"], "projct", "project"),
        (&["up", BOX, "-v", "./project:/w:r0"], "r0", "ro"),
        (&["up", BOX, "-v", "./project"], "./project", "./project:/workspace"),
        (&["up", BOX, "-p", "70000"], "70000", "65535"),
        (&["up", BOX, "--image", "localhost/../containers"], "../", "debian"),
        (&["up", BOX, "--imag", "x"], "--imag", "--image"),
        (&["run", "--timeout", "-1", "--", "true"], "-1", "90s"),
        (&["run", "--id", "k", "--", "true"], "--id", "cofferdam up"),
    ] {
        let finished = world.cli(&[&["--json"], arguments].concat());
        let error = finished.error("invalid_argument");
        assert_has(error["message"].as_str().unwrap(), value);
        assert_has(error["hint"].as_str().unwrap(), near);
        assert_eq!((finished.status, world.cli(arguments).status), (2, 2));
    }
    world.assert_nothing_left();
    world.up(&[]);
    assert_has(&world.cli(&["exec", "bxo", "--json", "--", "true"]).error("sandbox_not_found")["hint"], BOX);
    world.cli(&["exec", BOX, "--json", "--max-output", "1t", "--", "true"]).error("limit_exceeded");
}

fn files_work_as_people_save_them(world: &World) {
    let spec = "# a spec\n\nWorkDir = '/app'\nenv_file = ['vars.env']\nPIDS-LIMIT = 64\nvolume = './data:/data:ro'\nsetup = '''\necho one > set\necho two >> set\n'''\n[env]\nD = 4\n";
    let variables = "# comment\n\n  A=1 # note\nexport B = \"two # words\"\nC='it=s'\nD=overridden\n";
    let encodings: [fn(&str) -> Vec<u8>; 3] = [
        |text| text.trim_end().into(),
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ];
    // A volume's path is the server's, and starts at its policy.
    world.file(if world.backend == Backend::Server { "data/given" } else { "specs/data/given" }, "given\n");
    for encode in encodings {
        world.file("specs/vars.env", encode(variables));
        world.up(&["-f", &world.file("specs/box.toml", encode(spec)), "-e", "A=flag"]);
        assert_eq!(
            world.sh("echo \"$A|$B|$C|$D|$PWD\"; cat set /data/given"),
            "flag|two # words|it=s|4|/app\none\ntwo\ngiven"
        );
        world.cli(&["rm", BOX]).ok();
    }
}

fn a_bad_file_is_named_with_its_line(world: &World) {
    for (option, content, said) in [
        ("-f", "memroy = '1g'", "Did you mean \\\"memory"),
        ("-f", "ttl = 5\nidle = 5m", "line 2"),
        ("-f", "ttl = 5\nidle\u{a0}= '5m'", "U+00A0"),
        ("-f", "```toml\nttl = 5\n```", "Markdown fence"),
        ("-f", "workdir = ['/a', '/b']", "workdir"),
        ("-f", &format!("a = {}", "[".repeat(100_000)), "line 1"),
        ("--env-file", "A=1\nmy key=hunter2", "line 2"),
        ("--env-file", "A=\"hunter2\nmore\"", "quote"),
    ] {
        let error =
            world.try_up(Image::BusyBox, &[option, &world.file("given", content)]).error("invalid_argument");
        assert_has(&error, said);
        assert!(!error.to_string().contains("hunter2"));
    }
    assert_has(world.try_up(Image::BusyBox, &["-f", "/dev/zero"]).error("invalid_argument"), "4 MiB");
    world.assert_nothing_left();
}

fn every_error_code_is_in_the_manual(_: &World) {
    let manual =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/errors.md")).unwrap();
    let rows = manual
        .lines()
        .filter_map(|line| line.strip_prefix("| `"))
        .map(|row| row.split(" | ").collect::<Vec<_>>());
    let mut listed: Vec<&str> = rows
        .map(|cells| {
            assert!(
                cells.len() == 3 && cells.iter().all(|cell| cell.len() > 5),
                "a code needs a cause and a remedy: {cells:?}"
            );
            cells[0].trim_end_matches('`')
        })
        .collect();
    let mut codes: Vec<&str> = cofferdam::Code::ALL.iter().map(|code| code.as_str()).collect();
    listed.sort();
    codes.sort();
    assert_eq!(listed, codes);
}
