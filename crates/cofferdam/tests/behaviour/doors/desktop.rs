//! The desktop tools, on a real Xvfb. xterm and xev witness what arrives.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use cofferdam::{CancellationToken, Code, Gesture, Ran, Shot};
use cofferdam_lab::{Image, wait_until};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::Agent;
use crate::process::{Running, actions, assert_has};
use crate::world::Backend::{self, *};
use crate::world::{BOX, World};

const BOTH: &[Backend] = &[DockerDirect, Ssh];

crate::cases! {
    BOTH => [
        a_known_window_has_its_pixels,
        a_frozen_server_blocks_nothing,
        a_restart_in_a_drag_demands_a_look,
        what_is_held_is_released_however_a_call_ends,
    ],
    &[DockerDirect, Podman, Ssh, Kubernetes] => [a_typed_command_has_its_effect],
    &[DockerRelay, Ssh] => [input_arrives_once_across_cuts],
    &[DockerDirect] => [
        the_mouse_and_keys_arrive_as_asked,
        bad_input_is_refused_before_anything_is_sent,
        the_example_has_windows_and_a_clipboard,
        an_entrypoints_server_and_cookie_are_found,
        a_neighbours_display_is_used_only_if_named,
    ],
    &[Local] => [
        mcp_lists_the_tools_once_there_is_a_display, mcp_tells_a_subscriber_of_the_new_tools,
        a_new_server_demands_a_look,
        the_transcript_keeps_the_last_screenshots,
    ],
}

pub fn missing(case: &str) -> Option<String> {
    case.contains("::desktop::").then(cofferdam_lab::missing_for_desktop).flatten()
}

const SERVER: &str = "rm -f /tmp/.X7-lock; echo $$ >/tmp/x.pid; exec Xvfb :7 -screen 0 1280x800x24 -noreset";
/// A terminal at the top left, whose text is of one colour with its ground; and xev, from 600,400 to 1000,700.
const PROGRAMS: &str = "export DISPLAY=:7; until xwininfo -root >/dev/null 2>&1; do sleep 0.05; done
    LANG=C.UTF-8 xterm -T shell -geometry 60x20+0+0 -bw 0 -bg '#204080' -fg '#204080' -cr '#204080' -e sh &
    xev -geometry 400x300+600+400 -bw 0 -event mouse -event keyboard >/tmp/events";
const READY: &str = "for name in shell 'Event Tester'; do xwininfo -display :7 -name \"$name\" | grep -q IsViewable || exit; done";

/// `DISPLAY` is not set, so the server has to be found. Each backend's test host shows it no other.
fn start(world: &World) -> Agent {
    world.try_up(Image::Desktop, &["--service", SERVER, "--service", PROGRAMS, "--ready", READY]).ok();
    Agent(world.spawn(&["call", BOX]))
}

impl Agent {
    #[track_caller]
    fn act(&mut self, arguments: Value) -> Value {
        self.call("desktop", arguments)
    }

    #[track_caller]
    fn look(&mut self, arguments: Value) -> Pixels {
        let result = self.call("screenshot", arguments);
        let pixels = Pixels::of(&STANDARD.decode(result["image"].as_str().unwrap()).unwrap());
        assert_eq!(json!([result["width"], result["height"]]), json!(pixels.size));
        pixels
    }

    fn begin(&mut self, arguments: Value) {
        self.send(json!({"id": "begun", "tool": "desktop", "args": arguments}));
    }
}

struct Pixels {
    size: (u32, u32),
    rgb: Vec<u8>,
}

const TERMINAL: [u8; 3] = [0x20, 0x40, 0x80];
const GROUND: [u8; 3] = [0; 3];

impl Pixels {
    fn of(png: &[u8]) -> Self {
        let mut reader = png::Decoder::new(std::io::Cursor::new(png)).read_info().unwrap();
        let mut rgb = vec![0; reader.output_buffer_size().unwrap()];
        let frame = reader.next_frame(&mut rgb).unwrap();
        Self { size: (frame.width, frame.height), rgb }
    }

    fn at(&self, x: u32, y: u32) -> [u8; 3] {
        self.rgb.as_chunks().0[(y * self.size.0 + x) as usize]
    }
}

/// What xev has seen: `+1@610,410` is a press of button 1, and `-a` the release of a key.
fn events(world: &World) -> Vec<String> {
    let log = String::from_utf8(world.read("/tmp/events")).unwrap();
    let event = |text: &str| {
        let between = |before, after| Some(text.split_once(before)?.1.split_once(after)?.0);
        let kind = text.split_whitespace().next()?;
        let sign = [("Press", '+'), ("Release", '-')].iter().find(|(end, _)| kind.ends_with(end))?.1;
        Some(match kind.starts_with("Key") {
            true => format!("{sign}{}", between("(keysym ", ")")?.split_once(", ")?.1),
            false => format!("{sign}{}@{}", between("button ", ",")?, between("root:(", ")")?),
        })
    };
    log.split("\n\n").filter_map(event).collect()
}

/// Waits for as many events as are `expected`, after the first `from`. Gives the new count.
#[track_caller]
fn expect_events(world: &World, from: usize, expected: &str) -> usize {
    let count = from + expected.split(' ').count();
    wait_until(expected, || events(world).len() >= count);
    assert_eq!(events(world)[from..].join(" "), expected);
    count
}

fn await_file(world: &World, path: &str) -> String {
    wait_until(path, || world.exec(&[], &format!("test -s {path}")).status == 0);
    String::from_utf8(world.read(path)).unwrap()
}

fn slow_drag() -> Value {
    json!({"action": "drag", "x": 700, "y": 500, "to_x": 700, "to_y": 500, "duration": 60, "hold": "shift"})
}

const PRESSED: &str = "+Shift_L +1@700,500";
const RELEASED: &str = "-1@700,500 -Shift_L";

fn a_typed_command_has_its_effect(world: &World) {
    let mut agent = start(world);
    let platform = agent.call("platform", json!({}));
    assert_eq!(platform["displays"], json!([{"name": ":7", "width": 1280, "height": 800}]));
    agent.act(json!({"action": "click", "x": "50", "y": 50}));
    // More characters than the keyboard has free keys, so that each is lent several times.
    let many: String = ('\u{4e00}'..'\u{4e40}').collect();
    let text = format!("Az ~|<>{{}}\"$&_ éÉß€ Привет 🦀 {many} é");
    let mut write = |name: &str| {
        agent.act(json!({"action": "type", "text": format!("cat >part && mv part {name}\n{text}\r\n")}));
        agent.act(json!({"action": "key", "key": "Ctrl+D Caps_Lock"}));
        assert_eq!(await_file(world, name), format!("{text}\n"));
    };
    write("plain");
    write("caps-lock-on");
    world.sh("setxkbmap -display :7 de");
    write("german");
}

fn a_known_window_has_its_pixels(world: &World) {
    let mut agent = start(world);
    let listed = agent.act(json!({"action": "windows"}));
    let terminal =
        listed["windows"].as_array().unwrap().iter().find(|window| window["title"] == "shell").unwrap();
    assert_eq!((&terminal["class"], &terminal["x"]), (&json!("XTerm"), &json!(0)));
    let [width, height] = ["width", "height"].map(|side| terminal[side].as_u64().unwrap() as u32);

    world.cli(&["screenshot", BOX, "shots/whole.png"]).ok();
    let whole = Pixels::of(&std::fs::read(world.path("shots/whole.png")).unwrap());
    assert_eq!(whole.size, (1280, 800));
    let corner = [whole.at(width - 1, height - 1), whole.at(width, height - 1), whole.at(width - 1, height)];
    assert_eq!(corner, [TERMINAL, GROUND, GROUND]);
    assert_eq!([whole.at(999, 699), whole.at(1000, 699)], [[255; 3], GROUND]);

    let region = agent.look(json!({"region": [width - 3, height - 2, 10, 6]}));
    assert_eq!(
        (region.size, region.at(2, 1), region.at(3, 1), region.at(2, 2)),
        ((10, 6), TERMINAL, GROUND, GROUND)
    );
    let small = agent.look(json!({"max_size": 320}));
    assert_eq!((small.size, small.at(10, 10), small.at(249, 174)), ((320, 200), TERMINAL, [255; 3]));

    // Another process takes the screenshot that counts, and an onlooker's does not.
    let piped = world.cli(&["screenshot", BOX, "-", "--scale", "0.5"]);
    assert_eq!(Pixels::of(&piped.stdout).size, (640, 400));
    agent.look(json!({"scale": 0.1, "unrecorded": true}));
    agent.act(json!({"action": "click", "x": 400, "y": 300}));
    assert_eq!(agent.act(json!({"action": "cursor"}))["cursor"], json!({"x": 400, "y": 300}));
    let seen = expect_events(world, 0, "+1@801,601 -1@801,601");
    agent.look(json!({"region": {"x": 700, "y": 500, "width": 100, "height": 100}, "scale": 2}));
    agent.act(json!({"action": "click", "x": 20, "y": 199}));
    assert_has(
        agent.error("desktop", json!({"action": "click", "x": 200, "y": 0}), "invalid_argument"),
        "200x200",
    );
    agent.act(json!({"action": "click", "x": 900, "y": 650, "absolute": true}));
    expect_events(world, seen, "+1@710,599 -1@710,599 +1@900,650 -1@900,650");
}

fn the_mouse_and_keys_arrive_as_asked(world: &World) {
    let (mut agent, mut seen) = (start(world), 0);
    agent.act(json!({"action": "move", "x": 800, "y": 600}));
    let click =
        |button: u8, times: usize| vec![format!("+{button}@800,600 -{button}@800,600"); times].join(" ");
    for (arguments, expected) in [
        (json!({"action": "double_click"}), click(1, 2)),
        (json!({"action": "click", "button": "Right", "count": 3}), click(3, 3)),
        (
            json!({"action": "click", "button": "middle", "hold": "ctrl"}),
            format!("+Control_L {} -Control_L", click(2, 1)),
        ),
        (json!({"action": "click", "button": 9}), click(9, 1)),
        (json!({"action": "scroll"}), click(5, 3)),
        (json!({"action": "scroll", "direction": "up", "amount": 1}), click(4, 1)),
        (json!({"action": "scroll", "direction": "left", "amount": 2}), click(6, 2)),
        (json!({"action": "scroll", "direction": "right", "amount": 1}), click(7, 1)),
        (json!({"action": "drag", "to_x": 900, "to_y": 450}), "+1@800,600 -1@900,450".into()),
        (
            json!({"action": "key", "key": "ctrl+shift+t"}),
            "+Control_L +Shift_L +T -T -Shift_L -Control_L".into(),
        ),
        (json!({"action": "key", "text": "pagedown F5", "count": 2}), ["+Next -Next +F5 -F5"; 2].join(" ")),
    ] {
        agent.act(arguments);
        seen = expect_events(world, seen, &expected);
    }
    // Calls that overlap take turns.
    for letter in ["a", "b"] {
        agent.begin(json!({"action": "type", "text": letter.repeat(40)}));
    }
    assert_eq!([agent.receive()["ok"].take(), agent.receive()["ok"].take()], [true, true]);
    wait_until("all keys", || events(world).len() == seen + 160);
    assert_eq!(events(world)[seen..].chunk_by(|one, next| one[1..] == next[1..]).count(), 2);
}

fn bad_input_is_refused_before_anything_is_sent(world: &World) {
    let mut agent = start(world);
    agent.act(json!({"action": "move", "x": 800, "y": 600}));
    for (arguments, code, advice) in [
        (json!({"action": "click", "x": 1280, "y": 0}), "invalid_argument", "1280x800"),
        (json!({"action": "click", "x": 0, "y": -1}), "invalid_argument", "outside the screen"),
        (json!({"action": "drag", "to_x": 0, "to_y": 800}), "invalid_argument", "0,800"),
        (json!({"action": "click", "x": 5}), "invalid_argument", "both x and y"),
        (json!({"action": "click", "button": 200}), "invalid_argument", "no button"),
        (json!({"action": "key", "key": "a ctrl+Entr", "id": "free"}), "invalid_argument", "\"enter\""),
        (json!({"action": "key", "key": " "}), "invalid_argument", "nothing to press"),
        (json!({"action": "type", "text": "a\u{0}"}), "invalid_argument", "U+0000"),
        (json!({"action": "type", "text": "a".repeat(10_001)}), "limit_exceeded", "clipboard"),
        (json!({"action": "key", "key": "a b", "duration": 31}), "limit_exceeded", "minute"),
        (json!({"action": "focus", "window": 12}), "invalid_argument", "no window"),
        (json!({"action": "click", "display": ":8"}), "display_unavailable", "another display: :7"),
    ] {
        assert_has(agent.error("desktop", arguments, code), advice);
    }
    for region in [json!([1200, 0, 81, 10]), json!([0, 0, 0, 10]), json!("1,2,3"), json!([-1, 0, 5, 5])] {
        agent.error("screenshot", json!({"region": region}), "invalid_argument");
    }
    world.cli(&["screenshot", BOX, "x.png", "--json", "--scale", "NaN"]).error("invalid_argument");
    agent.act(json!({"action": "key", "key": "z", "id": "free"}));
    expect_events(world, 0, "+z -z");
}

fn a_frozen_server_blocks_nothing(world: &World) {
    let mut agent = start(world);
    agent.act(json!({"action": "move", "x": 800, "y": 600}));
    world.sh("kill -STOP $(cat /tmp/x.pid)");
    agent.begin(json!({"action": "click"}));
    // Its answer overtakes the click's.
    assert_eq!(agent.call("exec", json!({"command": "echo alive"}))["stdout"]["text"], "alive\n");
    let error = agent.receive()["error"].take();
    assert_eq!((&error["code"], &error["ran"]), (&json!("display_unavailable"), &json!("no")), "{error}");
    assert_has(agent.error("screenshot", json!({"patience": 4}), "display_unavailable"), "does not answer");
    assert_eq!(
        agent.call("platform", json!({}))["displays"],
        json!([{"name": ":7", "width": null, "height": null}])
    );
    world.sh("kill -CONT $(cat /tmp/x.pid)");

    // The refused click does not arrive late, and a server that freezes in a drag gets the releases when it wakes.
    agent.begin(slow_drag());
    let seen = expect_events(world, 0, PRESSED);
    world.sh("kill -STOP $(cat /tmp/x.pid)");
    let error = agent.receive()["error"].take();
    assert_eq!((&error["code"], &error["ran"]), (&json!("display_unavailable"), &json!("maybe")), "{error}");
    world.sh("kill -CONT $(cat /tmp/x.pid)");
    expect_events(world, seen, RELEASED);
}

fn a_restart_in_a_drag_demands_a_look(world: &World) {
    let mut agent = start(world);
    agent.look(json!({}));
    let mut drag = slow_drag();
    drag["id"] = "drag".into();
    agent.begin(drag.clone());
    expect_events(world, 0, PRESSED);
    match world.backend {
        Ssh => world.host().reboot(),
        _ => drop(world.to_container(&["restart", "--time=0"])),
    }
    let answer = agent.receive();
    assert_eq!(
        (&answer["error"]["code"], &answer["error"]["ran"]),
        (&json!("observe_first"), &json!("maybe")),
        "{answer}"
    );
    assert!(!actions(&answer).is_empty());

    let (mut other, click) =
        (Agent(world.spawn(&["call", BOX])), json!({"action": "click", "x": 800, "y": 600}));
    other.look(json!({"unrecorded": true}));
    assert_has(other.error("desktop", click.clone(), "observe_first"), "Take a screenshot");
    agent.look(json!({}));
    assert_has(agent.error("desktop", drag, "observe_first"), "cut short");
    other.act(click);
    expect_events(world, 0, "+1@800,600 -1@800,600");
}

fn what_is_held_is_released_however_a_call_ends(world: &World) {
    let mut agent = start(world);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let desktop = world.home().sandbox(BOX).unwrap().desktop();
    let begin = |desktop: cofferdam::Desktop| {
        let drag = Gesture::drag_to(700, 500).at(700, 500).holding("shift");
        runtime.spawn(async move { desktop.perform(drag.duration(std::time::Duration::from_secs(60))).await })
    };
    let cancel = CancellationToken::new();
    let call = begin(desktop.clone().cancel_on(cancel.clone()));
    let seen = expect_events(world, 0, PRESSED);
    // Looking does not wait for input.
    assert_eq!(runtime.block_on(desktop.screenshot(Shot::whole())).unwrap().value.width, 1280);
    cancel.cancel();
    let error = runtime.block_on(call).unwrap().unwrap_err();
    assert_eq!((error.code(), error.ran()), (Code::Cancelled, Ran::Maybe));
    let seen = expect_events(world, seen, RELEASED);

    let call = begin(desktop);
    let seen = expect_events(world, seen, PRESSED);
    call.abort();
    let seen = expect_events(world, seen, RELEASED);

    // The drag would end by itself in time, so the transcript has to say that it did not.
    let mut doomed = Agent(world.spawn(&["call", BOX]));
    doomed.begin(slow_drag());
    let seen = expect_events(world, seen, PRESSED);
    doomed.0.signal(Signal::KILL);
    let seen = expect_events(world, seen, RELEASED);
    wait_until("three cancelled drags", || world.cli(&["log", BOX]).ok().matches("[cancelled]").count() == 3);

    // A worker that is killed outright releases nothing, so the next one does. Unlike its keeper, it leads a session.
    agent.begin(slow_drag());
    let seen = expect_events(world, seen, PRESSED);
    let worker = "for pid in $(cd /proc; echo [0-9]*); do
        grep -qs keeper /proc/$pid/cmdline && [ $pid != $$ ] && [ $(cut -d' ' -f6 /proc/$pid/stat) = $pid ] && echo $pid
    done; true";
    world.sh(&format!("kill -KILL {}", world.sh(worker).parse::<u32>().unwrap()));
    assert_eq!(agent.receive()["error"]["ran"], "maybe");
    agent.act(json!({"action": "key", "key": "a"}));
    expect_events(world, seen, "-Shift_L -1@700,500 +a -a");
}

fn input_arrives_once_across_cuts(world: &World) {
    let mut agent = start(world);
    let press = json!({"action": "click", "x": 700, "y": 500, "count": 20, "duration": 0.05, "id": "once"});
    agent.begin(press.clone());
    wait_until("the first click", || !events(world).is_empty());
    assert!(agent.0.cut_link());
    // On a slow machine the link may come back too late, and then the call must not claim success.
    let answer = agent.receive();
    let is_whole = answer["ok"] == true;
    assert!(is_whole || answer["error"]["code"] == "cancelled", "{answer}");

    // The repeat is the same call, though coordinates now mean something else.
    agent.look(json!({"scale": 0.25}));
    agent.begin(press);
    assert_eq!(agent.receive()["ok"], is_whole);
    agent.error("desktop", json!({"action": "click", "id": "once"}), "id_conflict");
    agent.act(json!({"action": "key", "key": "z"}));
    wait_until("the last key", || events(world).last().is_some_and(|last| last == "-z"));
    let clicks = if is_whole { 20 } else { (events(world).len() / 2 - 1).min(20) };
    expect_events(world, 0, &format!("{}+z -z", "+1@700,500 -1@700,500 ".repeat(clicks)));
}

fn the_example_has_windows_and_a_clipboard(world: &World) {
    let spec = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/desktop/desktop.toml");
    world.try_up(Image::Desktop, &["-f", spec, "-u", "agent"]).ok();
    let mut agent = Agent(world.spawn(&["call", BOX]));
    world.start(&[], "xterm -T 'Zweites Fenster ü' -geometry +60+60");
    let top = |agent: &mut Agent| agent.act(json!({"action": "windows"}))["windows"].take();
    wait_until("a second window", || top(&mut agent)[0]["title"] == "Zweites Fenster ü");
    let terminal = top(&mut agent)[1].take();
    assert_eq!(terminal["title"], "Terminal");
    agent.act(json!({"action": "focus", "window": terminal["id"]}));
    assert_eq!([&top(&mut agent)[0]["id"], &top(&mut agent)[0]["focused"]], [&terminal["id"], &json!(true)]);
    agent.act(json!({"action": "type", "text": "echo $WINDOWID >id\n"}));
    assert_eq!(await_file(world, "id").trim(), terminal["id"].to_string());

    assert_eq!(agent.act(json!({"action": "get_clipboard"}))["clipboard"], "");
    for text in ["first".into(), "é🦀\n".repeat(140_000)] {
        agent.act(json!({"action": "set_clipboard", "text": text}));
        assert!(world.exec(&[], "xclip -selection clipboard -out").ok() == text);
        assert!(agent.act(json!({"action": "get_clipboard"}))["clipboard"] == text);
    }
    assert!(!agent.text("job", json!({"action": "list"})).contains("clipboard"));
    // From this size on, xclip hands its text over in parts.
    let copy = |length: usize| {
        world.sh(&format!("yes | head -c {length} | xclip -selection clipboard"));
        wait_until("xclip", || world.sh("xclip -selection clipboard -out | wc -c") == length.to_string());
    };
    copy(1 << 20);
    assert!(agent.act(json!({"action": "get_clipboard"}))["clipboard"] == "y\n".repeat(1 << 19));
    copy((1 << 20) + 1);
    agent.error("desktop", json!({"action": "get_clipboard"}), "limit_exceeded");
}

fn an_entrypoints_server_and_cookie_are_found(world: &World) {
    world.try_up(Image::Desktop, &["--image-entrypoint", "--ready", "test -s /tmp/number"]).ok();
    assert_ne!(world.exec(&[], "xwininfo -root -display :$(cat /tmp/number)").status, 0);
    let mut agent = Agent(world.spawn(&["call", BOX]));
    let screen = agent.look(json!({}));
    assert_eq!((screen.size, screen.at(0, 0)), ((333, 200), [255; 3]));
    assert_has(
        agent.error("screenshot", json!({"user": "agent"}), "display_unavailable"),
        "refuses this user",
    );
    world.sh("cat /root/cookie >/home/agent/.Xauthority");
    agent.look(json!({"user": "agent"}));
}

/// The network that the two share is the private daemon's.
fn a_neighbours_display_is_used_only_if_named(world: &World) {
    let (docker, name) = (world.docker(), world.label().replace('=', "-"));
    let run =
        ["run", "-d", "--name", &name, "--network=host", "--entrypoint=Xvfb", docker.image(Image::Desktop)];
    docker.cli(&[&run[..], &[":7", "-screen", "0", "200x100x24", "-noreset", "-listen", "tcp"]].concat());
    let ready = "xwininfo -root -display :7";
    world.try_up(Image::Desktop, &["--network", "host", "--ready", ready]).ok();
    let mut agent = Agent(world.spawn(&["call", BOX]));
    assert_eq!(agent.call("platform", json!({}))["displays"], json!([]));
    agent.error("screenshot", json!({}), "display_unavailable");
    for display in [":7", "localhost:7"] {
        assert_eq!(agent.look(json!({"display": display})).size, (200, 100));
    }
}

fn mcp_lists_the_tools_once_there_is_a_display(world: &World) {
    world.up(&[]);
    let (mut server, mut notes) = (Agent(world.spawn(&["mcp", BOX])), Vec::new());
    let mut ask = |server: &mut Agent, method: &str, parameters: Value| {
        server
            .send(json!({"jsonrpc": "2.0", "id": fastrand::u32(..), "method": method, "params": parameters}));
        loop {
            match server.receive() {
                note if note.get("id").is_none() => notes.push(note),
                mut answer => return (answer["result"].take(), notes.clone()),
            }
        }
    };
    let client = json!({"name": "test", "version": "1"});
    ask(
        &mut server,
        "initialize",
        json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}),
    );
    server.send(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
    let find = |list: &Value, name: &str| {
        list["tools"].as_array().unwrap().iter().find(|tool| tool["name"] == name).cloned()
    };
    let list = ask(&mut server, "tools/list", json!({})).0;
    assert_eq!(
        ["exec", "screenshot", "desktop"].map(|name| find(&list, name).is_some()),
        [true, false, false]
    );
    let call = |name: &str, arguments: Value| json!({"name": name, "arguments": arguments});
    let platform = ask(&mut server, "tools/call", call("platform", json!({}))).0;
    assert_eq!(platform["_meta"]["cofferdam/result"]["displays"], json!([]));
    let refusal = ask(&mut server, "tools/call", call("screenshot", json!({}))).0;
    assert_eq!(refusal["_meta"]["cofferdam/error"]["code"], "display_unavailable");

    let start = format!("({SERVER}) & until xwininfo -root -display :7; do sleep 0.05; done");
    ask(&mut server, "tools/call", call("exec", json!({"command": start.replace("$$", "")})));
    let is_told =
        |notes: Vec<Value>| notes.iter().any(|note| note["method"] == "notifications/tools/list_changed");
    wait_until("word of the new tools", || is_told(ask(&mut server, "ping", json!({})).1));
    let list = ask(&mut server, "tools/list", json!({})).0;
    assert!(find(&list, "desktop").is_some());
    let schemas = find(&list, "screenshot").unwrap().to_string();
    assert!(
        schemas.contains("\"region\"") && !schemas.contains("\"image\"") && !schemas.contains("unrecorded")
    );
    let shot = ask(&mut server, "tools/call", call("screenshot", json!({"scale": "0.5"}))).0;
    let (image, structured) = (&shot["content"][1], &shot["_meta"]["cofferdam/result"]);
    assert_eq!([&image["type"], &image["mimeType"]], ["image", "image/png"]);
    assert_eq!(Pixels::of(&STANDARD.decode(image["data"].as_str().unwrap()).unwrap()).size, (640, 400));
    assert_eq!((&structured["width"], structured.get("image")), (&json!(640), None));
}

fn mcp_tells_a_subscriber_of_the_new_tools(world: &World) {
    world.up(&[]);
    let mut server = Agent(world.spawn(&["mcp", BOX]));
    let mut ask = |id: u32, method: &str, mut parameters: Value| {
        parameters["_meta"] = json!({
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientInfo": {"name": "test", "version": "1"},
            "io.modelcontextprotocol/clientCapabilities": {},
        });
        server.send(json!({"jsonrpc": "2.0", "id": id, "method": method, "params": parameters}));
        server.receive()
    };
    assert_eq!(ask(1, "tools/list", json!({}))["id"], 1);
    let acknowledged = ask(2, "subscriptions/listen", json!({"notifications": {"toolsListChanged": true}}));
    assert_eq!(acknowledged["params"]["notifications"], json!({"toolsListChanged": true}));
    let start =
        format!("({SERVER}) & until xwininfo -root -display :7; do sleep 0.05; done").replace("$$", "");
    assert_eq!(ask(3, "tools/call", json!({"name": "exec", "arguments": {"command": start}}))["id"], 3);
    let note = server.receive();
    assert_eq!(note["method"], "notifications/tools/list_changed");
    assert_eq!(note["params"]["_meta"]["io.modelcontextprotocol/subscriptionId"], 2);
}

fn a_new_server_demands_a_look(world: &World) {
    let mut agent = start(world);
    let click = json!({"action": "click", "x": 1, "y": 1});
    // Even a caller who never looked has to, after a restart.
    world.cli(&["stop", BOX]).ok();
    agent.error("desktop", click.clone(), "observe_first");
    agent.look(json!({}));
    agent.act(click.clone());

    world.sh("kill $(cat /tmp/x.pid); while [ -e /tmp/.X7-lock ]; do sleep 0.05; done");
    agent.error("desktop", click.clone(), "display_unavailable");
    world.start(&[], SERVER);
    world.sh("until xwininfo -root -display :7; do sleep 0.05; done");
    assert_has(agent.error("desktop", click.clone(), "observe_first"), "another X server");
    agent.look(json!({}));
    agent.act(click);
}

fn the_transcript_keeps_the_last_screenshots(world: &World) {
    let mut agent = start(world);
    for width in 1..=53 {
        agent.look(json!({"region": [0, 0, width, 1]}));
    }
    agent.look(json!({"region": [0, 0, 99, 1], "unrecorded": true}));
    agent.act(json!({"action": "type", "text": "open", "message": "greet"}));
    agent.act(json!({"action": "type", "text": "hunter2", "secret": true}));
    world.cli(&["rm", BOX]).ok();

    let log = Running::spawn(&mut world.command(&["log", BOX, "--screenshots", "kept"])).finish().ok();
    for line in ["% screenshot of 0,0,1,1\n1x1, ", "# greet\n", "% type \"open\"\n", "% type (secret)\n"] {
        assert_has(&log, line);
    }
    assert!(!log.contains("0,0,99,1") && !log.contains("hunter2"));
    let width = |file: std::io::Result<std::fs::DirEntry>| {
        Pixels::of(&std::fs::read(file.unwrap().path()).unwrap()).size.0
    };
    let mut widths: Vec<u32> = world.path("kept").read_dir().unwrap().map(width).collect();
    widths.sort();
    assert_eq!(widths, Vec::from_iter(4..=53));
}
