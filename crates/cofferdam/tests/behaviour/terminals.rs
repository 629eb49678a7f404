//! Jobs on terminals, driven by calls and by a person.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};

use cofferdam_lab::{Image, wait_until};
use rustix::process::{Pid, Signal};
use rustix::pty::OpenptFlags;
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};
use serde_json::json;

use crate::process::{assert_has, cut_links};
use crate::world::{ALL, BOX, IMAGES, LINKS, World};

crate::cases! {
    ALL => [a_terminal_has_a_size_and_a_screen, a_wait_returns_when_input_is_asked_for, the_cursor_position_is_answered],
    IMAGES => [a_python_repl_and_a_password_prompt_are_driven, vi_and_less_are_driven],
    LINKS => [a_person_gets_a_shell_that_survives_a_cut_link, the_persons_terminal_is_restored_however_it_ends],
}

/// Waits until the job asks for input, and gives its screen.
#[track_caller]
fn prompt(world: &World, id: &str) -> String {
    let receipt = world.call("wait", &[id, "--wait", "60"], "").json();
    assert_eq!(
        (&receipt["outcome"], &receipt["waiting_for_input"]),
        (&json!("running"), &json!(true)),
        "{receipt}"
    );
    receipt["screen"].as_str().unwrap().into()
}

fn enter(world: &World, id: &str, line: &str) {
    world.call("send", &[id, "--text", line, "--key", "enter"], "").ok();
}

fn a_terminal_has_a_size_and_a_screen(world: &World) {
    world.up(&[]);
    let script = r"test -t 0 && stty size </dev/tty; echo $TERM $PAGER >&2; printf 'old\r\033[1mnew\033[0m\033[5;3Hé'; exit 4";
    let receipt = world.receipt(&["-t", "--size", "50x10"], script);
    assert_eq!((&receipt["exit_code"], &receipt["stderr"]["bytes"]), (&json!(4), &json!(0)));
    assert!(
        receipt["stdout"]["text"].as_str().unwrap().starts_with("10 50\r\nxterm-256color cat\r\n"),
        "{receipt}"
    );
    assert_eq!(
        world.cli(&["screen", BOX, receipt["id"].as_str().unwrap()]).ok(),
        "10 50\nxterm-256color cat\nnew\n\n  é\n"
    );
    let lines: String = (1..=200_000).map(|number| format!("{number}\r\n")).collect();
    assert!(world.exec(&["-t"], "seq 200000").ok() == lines);
    assert_eq!(world.spawn_exec(&["-it"], "wc -c").finish_with(b"a\nb").ok(), "a\r\nb3\r\n");
}

fn a_wait_returns_when_input_is_asked_for(world: &World) {
    world.up(&[]);
    assert_eq!(world.receipt(&["-t"], "printf 'Sure? '; cat")["screen"], "Sure?");
    let id = world
        .start(&["-t"], "sleep 0.5; printf 'Name? '; read name; echo hi $name; cat; printf 'Last? '; cat");
    assert_eq!(prompt(world, &id), "Name?");
    enter(world, &id, "Pat");
    assert_eq!(prompt(world, &id), "Name? Pat\nhi Pat");
    world.call("send", &[&id, "--eof"], "").ok();
    assert!(prompt(world, &id).ends_with("Last?"));
    world.call("send", &[&id, "--key", "ctrl-c"], "").ok();
    assert_eq!(world.cli(&["wait", BOX, &id]).status, 130);
}

fn the_cursor_position_is_answered(world: &World) {
    world.up(&[]);
    let output =
        world.exec(&["-t"], r"stty raw -echo; printf '\n\n\rabc\033[6n'; head -c 6 | tr -d '\033'").ok();
    assert!(output.ends_with("[3;4R"), "{output:?}");
}

fn a_python_repl_and_a_password_prompt_are_driven(world: &World) {
    world.try_up(Image::Debian, &["-u", "agent"]).ok();
    let id = world.start(&["-t"], "python3 -q");
    assert_eq!(prompt(world, &id), ">>>");
    enter(world, &id, "import time; time.sleep(0.5); 6 * 7");
    assert!(prompt(world, &id).ends_with("\n42\n>>>"));
    enter(world, &id, "import getpass; len(getpass.getpass())");
    assert!(prompt(world, &id).ends_with("\nPassword:"));
    world.call("send", &[&id, "--secret", "--text", "hunter2", "--key", "enter"], "").ok();
    assert!(prompt(world, &id).ends_with("\n7\n>>>"));
    world.call("send", &[&id, "--eof"], "").ok();
    world.cli(&["wait", BOX, &id]).ok();
    assert!(!world.cli(&["log", BOX]).ok().contains("hunter2"));
}

fn vi_and_less_are_driven(world: &World) {
    world.try_up(Image::Debian, &[]).ok();
    world.sh("seq 1000 > numbers");
    let vi = world.start(&["-t"], "vi note");
    assert_has(prompt(world, &vi), "~\n~");
    world
        .call("send", &[&vi, "--text", "iwritten", "--key", "escape", "--text", ":wq", "--key", "enter"], "")
        .ok();
    world.cli(&["wait", BOX, &vi]).ok();
    assert_eq!(world.sh("cat note"), "written");

    // The second time, the shell has had a terminal closed under it.
    for _ in 0..2 {
        let less = world.start(&["-t", "--in-shell", "main"], "x=kept; less numbers");
        assert!(prompt(world, &less).starts_with("1\n2\n"));
        world.exec(&["--in-shell", "main", "--json"], "q").error("shell_busy");
        world.call("send", &[&less, "--key", "down"], "").ok();
        assert!(prompt(world, &less).starts_with("2\n3\n"));
        world.call("send", &[&less, "--key", "q"], "").ok();
        world.cli(&["wait", BOX, &less]).ok();
    }
    let interrupted = world.start(&["-t", "--in-shell", "main"], "cat; x=went-on");
    prompt(world, &interrupted);
    world.call("send", &[&interrupted, "--key", "ctrl-c"], "").ok();
    assert_eq!(world.cli(&["wait", BOX, &interrupted]).status, 130);
    assert_eq!(world.exec(&["--in-shell", "main"], "echo $x").ok(), "kept\n");
}

/// The program, on a real terminal of its own.
struct Person {
    child: Child,
    keyboard: File,
    terminal: File,
    shown: Arc<Mutex<Vec<u8>>>,
}

impl Person {
    fn run(world: &World, arguments: &[&str]) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let keyboard = File::from(rustix::pty::openpt(flags).unwrap());
        rustix::pty::unlockpt(&keyboard).unwrap();
        let terminal = File::from(rustix::pty::ioctl_tiocgptpeer(&keyboard, flags).unwrap());
        resize(&keyboard, 100, 30);
        let mut command = Command::new("setsid");
        world.configure(command.arg("--ctty").arg(world.command(&[]).get_program()).args(arguments));
        let end = || terminal.try_clone().unwrap();
        let child = command.stdin(end()).stdout(end()).stderr(end()).spawn().unwrap();
        let (shown, mut display) = (Arc::new(Mutex::new(Vec::new())), keyboard.try_clone().unwrap());
        let sink = shown.clone();
        std::thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(count @ 1..) = display.read(&mut bytes) {
                sink.lock().unwrap().extend_from_slice(&bytes[..count]);
            }
        });
        let person = Self { child, keyboard, terminal, shown };
        wait_until("raw mode", || !person.is_cooked());
        person
    }

    fn is_cooked(&self) -> bool {
        tcgetattr(&self.terminal).unwrap().local_modes.contains(LocalModes::ICANON | LocalModes::ECHO)
    }

    fn sees(&self, text: &str) {
        wait_until(text, || String::from_utf8_lossy(&self.shown.lock().unwrap()).contains(text));
    }

    fn types(&mut self, keys: &str, then_sees: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self.sees(then_sees);
    }

    fn status(mut self) -> Option<i32> {
        let status = self.child.wait().unwrap().code();
        assert!(self.is_cooked());
        status
    }
}

fn resize(terminal: &File, ws_col: u16, ws_row: u16) {
    tcsetwinsize(terminal, Winsize { ws_col, ws_row, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
}

fn a_person_gets_a_shell_that_survives_a_cut_link(world: &World) {
    world.up(&[]);
    let shell = if world.backend.is_local() { "bash" } else { "sh" };
    let mut person = Person::run(world, &["exec", "-it", BOX, "--id", "shell", "--", shell]);
    person.types("x=kept; stty size; echo \"[$PAGER]\"\r", "30 100\r\n[]");
    resize(&person.keyboard, 70, 20);
    wait_until("the new size", || world.call("screen", &["shell"], "").json()["columns"] == 70);
    assert!(cut_links(&person.child));
    person.types("echo $x $(stty size)\r", "kept 20 70");
    person.types("yes\r", "y\r\ny\r\ny\r\n");
    person.types("\x03", "^C");
    person.types("echo back$?\r", "back130");
    person.types("\x10\x11", "still running, as job shell");
    assert_eq!(person.status(), Some(0));
    world.call("send", &["shell", "--key", "ctrl-u"], "").ok();

    let mut person = Person::run(world, &["attach", BOX, "shell"]);
    person.types("echo again $x; exit 5\r", "again kept");
    assert_eq!(person.status(), Some(5));
}

fn the_persons_terminal_is_restored_however_it_ends(world: &World) {
    world.up(&[]);
    let full_screen = || {
        let person = Person::run(
            world,
            &["exec", "-it", BOX, "-c", &format!(r"printf '\033[?25lhidden'; {}", world.sleep())],
        );
        person.sees("hidden");
        person
    };
    let person = full_screen();
    rustix::process::kill_process(Pid::from_child(&person.child), Signal::TERM).unwrap();
    person.sees("\x1b[?25h");
    assert_eq!(person.status(), Some(143));
    let person = full_screen();
    world.cli(&["rm", BOX]).ok();
    assert_eq!(person.status(), Some(125));
}
