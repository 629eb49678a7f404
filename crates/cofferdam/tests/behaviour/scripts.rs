//! How a script reaches its shell, and how its output reaches a reader.

use cofferdam_lab::Image;
use serde_json::json;

use crate::doors::Agent;
use crate::process::assert_has;
use crate::world::{ALL, BOX, Backend, World};

const WITH_BASH: &[Backend] = &[Backend::Local, Backend::LocalUser, Backend::DockerDirect, Backend::Ssh];

crate::cases! {
    WITH_BASH => [scripts_run_in_bash, a_lasting_shell_reads_its_start_up_files],
    &[Backend::DockerDirect, Backend::Kubernetes] => [with_no_bash_they_run_in_sh],
    ALL => [
        a_script_is_no_argument,
        merged_streams_and_the_transcript_keep_their_order,
        a_pattern_waits_for_the_end_of_its_line,
        a_lasting_shell_leaves_a_dead_directory,
        a_repeat_says_that_it_is_one,
    ],
    &[Backend::Local] => [redrawn_lines_take_no_room, a_send_that_did_not_report_back_is_resumed],
}

fn scripts_run_in_bash(world: &World) {
    world.try_up(Image::Debian, &["--setup", "[[ -n $BASH ]]"]).ok();
    assert_eq!(world.sh("mkdir -p p/{src,test}; ls p; nosuch &>/dev/null && echo present; echo $0 $#; env | grep -c _CD || :"), "src\ntest\nbash 0\n0");
    assert_has(world.exec(&[], "\nnosuch").stderr, "bash: line 2: nosuch: command not found");
    assert_eq!(Agent(world.spawn(&["call", BOX])).call("platform", json!({}))["shell"], "bash");
}

fn with_no_bash_they_run_in_sh(world: &World) {
    let mut agent = Agent::on_new_sandbox(world);
    assert_eq!(world.sh("echo $0"), "sh");
    assert_has(agent.text("platform", json!({})), "Scripts run in sh.");
}

fn a_script_is_no_argument(world: &World) {
    let mut agent = Agent::on_new_sandbox(world);
    let search = "cat /proc/$$/cmdline | grep -ac 'no-such-buil[d]' # no-such-build";
    assert_eq!(agent.call("exec", json!({"command": search}))["stdout"]["text"], "0\n");
    let text = "é $x `y` '\n".repeat(30_000);
    let script = format!("cat > f <<'END'\n{text}END\ncat");
    assert_eq!(agent.call("exec", json!({"command": script, "input": "stdin"}))["stdout"]["text"], "stdin");
    assert!(world.read("f") == text.as_bytes());
}

fn a_lasting_shell_reads_its_start_up_files(world: &World) {
    world.try_up(Image::Debian, &[]).ok();
    world.sh(r#"mkdir ~/kit; ln -s /bin/echo ~/kit/tool; touch f
        echo '[ -n "$PS1" ] || return; echo noise; read stolen; alias rm="rm -i"; PATH=~/kit:$PATH' > ~/.bashrc"#);
    assert_eq!(world.exec(&["--in-shell", "a"], "tool hi; rm f; ls").ok(), "hi\n");
    assert_has(Agent(world.spawn(&["call", BOX])).text("exec", json!({"command": "tool"})), "use in_shell");
    world.sh(r#"echo '[ -z "$PS1" ] || exit' > ~/.bashrc"#);
    let without = world.exec(&["--in-shell", "b"], "echo hi");
    assert_eq!(without.ok(), "hi\n");
    assert_has(without.stderr, "has not read ~/.bashrc");
}

fn merged_streams_and_the_transcript_keep_their_order(world: &World) {
    world.up(&[]);
    for options in [&["--merge"][..], &["--merge", "--in-shell", "main"]] {
        let finished = world.exec(options, "echo out1; echo err1 >&2; echo out2");
        assert_eq!((finished.ok().as_str(), finished.stderr.as_str()), ("out1\nerr1\nout2\n", ""));
    }
    let id = world.start(&["-i"], "echo A$?; read _; echo B$? >&2; read _; echo C$?");
    for seen in ["A0", "B0"] {
        world.cli(&["wait", BOX, &id, "--for", seen]).ok();
        world.cli(&["send", BOX, &id, "--key", "enter"]).ok();
    }
    world.cli(&["wait", BOX, &id]).ok();
    assert_has(world.cli(&["log", BOX]).ok(), "A0\nB0\nC0\n");
}

fn a_pattern_waits_for_the_end_of_its_line(world: &World) {
    world.up(&[]);
    let id = world.start(&["-i"], "printf done; read _; printf 'ish\\nlast'");
    let matches = |pattern, wait| {
        world.cli(&["wait", BOX, &id, "--json", "--for", pattern, "--wait", wait]).json()["matched"] == true
    };
    assert!(matches("done", "60") && !matches("^done$", "0"));
    world.cli(&["send", BOX, &id, "--key", "enter"]).ok();
    assert!(!matches("^done$", "60") && matches("^last$", "60"));
}

fn a_lasting_shell_leaves_a_dead_directory(world: &World) {
    world.up(&[]);
    let in_shell = |script| world.exec(&["--in-shell", "main"], script);
    in_shell("mkdir d; cd d; false");
    world.sh("rm -r d; mkdir d; touch d/new");
    let again = in_shell("echo $?; ls");
    assert_eq!((again.ok().as_str(), again.stderr.as_str()), ("1\nnew\n", ""));
    world.sh("rm -r d");
    let moved = in_shell("pwd");
    assert_eq!(moved.ok(), "/workspace\n");
    assert_has(moved.stderr, "/workspace/d is gone");
}

fn a_repeat_says_that_it_is_one(world: &World) {
    let mut agent = Agent::on_new_sandbox(world);
    let calls = [
        ("exec", json!({"command": "echo x >> n", "id": "a"})),
        ("write_file", json!({"path": "f", "content": "", "id": "b"})),
        ("path", json!({"action": "remove", "path": "f", "id": "c"})),
    ];
    for replayed in [false, true] {
        for (tool, arguments) in calls.clone() {
            let result = agent.call(tool, arguments);
            assert_eq!(
                (&result["replayed"], result["text"].as_str().unwrap().starts_with("[Replayed")),
                (&json!(replayed), replayed)
            );
        }
        let text =
            agent.error("edit_file", json!({"path": "n", "old": "y", "new": "", "id": "d"}), "edit_no_match");
        assert_eq!(text.starts_with("[Replayed"), replayed);
    }
    let id = world.start(&["-i"], "head -n 1");
    for replayed in [false, true] {
        assert_eq!(world.call("send", &[&id, "--id", "e"], "once\n").json()["replayed"], replayed);
        assert_eq!(world.cli(&["wait", BOX, &id]).ok(), "once\n");
    }
}

fn a_send_that_did_not_report_back_is_resumed(world: &World) {
    world.up(&[]);
    let id = world.start(&["-i"], "until [ -e go ]; do sleep 0.02; done; wc -c");
    let send =
        |patience| world.call("send", &[&id, "--id", "k", "--patience", patience], "x".repeat(3_000_000));
    assert_eq!(send("1").error("unresponsive")["ran"], "maybe");
    world.sh("touch go");
    assert_eq!(send("60").json()["replayed"], true);
    world.cli(&["send", BOX, &id, "--eof"]).ok();
    assert_eq!(world.cli(&["wait", BOX, &id]).ok(), "3000000\n");

    let id = world.start(&["-i"], &world.sleep());
    let send =
        |patience| world.call("send", &[&id, "--id", "lost", "--patience", patience], "x".repeat(3_000_000));
    send("1").error("unresponsive");
    world.cli(&["stop", BOX]).ok();
    assert_eq!(send("60").error("job_finished")["ran"], "maybe");
}

fn redrawn_lines_take_no_room(world: &World) {
    let mut agent = Agent::on_new_sandbox(world);
    let script = r"frames() { printf '[##########] frame %s\r' $(seq $1 $2); }; frames 1 4500; echo WARNING; frames 4501 9000";
    for tty in [false, true] {
        let receipt = agent.call("exec", json!({"command": script, "tty": tty}));
        let lines: Vec<&str> = receipt["text"].as_str().unwrap().lines().skip(1).map(str::trim_end).collect();
        assert_eq!(lines, ["WARNING", "[##########] frame 9000"]);
        assert!(receipt["stdout"]["text"].as_str().unwrap().starts_with("[##########] frame 1\r"));
        let script = r"printf 'first'; sleep 0.1; printf '\033[2K\033[1Gframe %s' $(seq 9000); echo";
        let text = agent.text("exec", json!({"command": script, "tty": tty}));
        assert_eq!(text.lines().skip(1).collect::<Vec<_>>(), ["frame 9000"]);
    }
    let swapped = agent.text("exec", json!({"command": r"printf 'a,1\r\n' | awk -F, '{print $2, $1}'"}));
    assert_eq!(swapped, "Exit 0.\n1\r a\n");
}
