//! A screenshot and a click, against the programs that a script would run through `docker exec`.

use cofferdam::{Command, Gesture, Shot};
use cofferdam_lab::{Image, wait_until};

use crate::rig::{Link, Rig, Subject, succeed};
use crate::table::Row;
use crate::timing::{medians, time, turn};

const ROUNDS: usize = 9;
/// The terminal fills the screen with text, so that the PNG is no flat colour.
const DESKTOP: &str = "Xvfb :0 -screen 0 1280x800x24 -noreset &
    until xwininfo -root; do sleep 0.1; done
    xterm -geometry 212x61+0+0 -e sh -c 'od -w64 /bin/busybox | head -n 100; touch filled; exec sleep 86400'";

pub fn run(rig: &Rig) -> Vec<Row> {
    [Link::Direct, Link::Relay].into_iter().flat_map(|link| compare(rig, link)).collect()
}

fn desktop_on(rig: &Rig, link: Link) -> Subject<'_> {
    let subject = rig.subject_of(link, |up| {
        up.args(["--image", rig.docker().image(Image::Desktop)]).env("DOCKER_HOST", rig.docker().host())
    });
    let succeeds =
        |script| rig.block_on(subject.sandbox.exec(Command::script(script))).expect("a receipt").success();
    assert!(succeeds("which import xdotool"), "install the packages imagemagick and xdotool");
    rig.block_on(subject.sandbox.exec(Command::script(DESKTOP).env("DISPLAY", ":0").detach()))
        .expect("start X");
    wait_until("the terminal to fill", || succeeds("test -e filled"));
    subject
}

fn compare(rig: &Rig, link: Link) -> Vec<Row> {
    let subject = desktop_on(rig, link);
    let (desktop, container, file) = (subject.sandbox.desktop(), subject.container(), rig.scratch());
    let peer = |program: &[&str]| {
        time(|| succeed(rig.docker().command().args(["exec", "--env=DISPLAY=:0", &container]).args(program)))
    };

    let screenshot = || {
        let taken = rig.block_on(desktop.screenshot(Shot::whole())).expect("a screenshot").value;
        assert_eq!((taken.width, taken.height), (1280, 800));
    };
    let from_cli = || time(|| succeed(subject.cli("screenshot", &[]).arg(&file)));
    let [warm, cli, import] = medians(
        ROUNDS,
        [&|| turn(&screenshot), &from_cli, &|| peer(&["import", "-silent", "-window", "root", "png:-"])],
    );

    let click = || drop(rig.block_on(desktop.perform(Gesture::click().at(640, 400))).expect("a click"));
    let moving = ["xdotool", "mousemove", "640", "400"];
    let [clicked, xdotool, without_delay] = medians(
        ROUNDS,
        [&|| turn(&click), &|| peer(&[&moving[..], &["click", "1"]].concat()), &|| {
            // `click` sleeps for 100 ms afterwards, and these two do not.
            peer(&[&moving[..], &["mousedown", "1", "mouseup", "1"]].concat())
        }],
    );

    let row =
        |work: &str, ours, peer, theirs| Row::timed(format!("{work}, {}", link.name()), ours, peer, theirs);
    let mut rows = vec![
        row("Warm 1280×800 screenshot", warm, "`docker exec import`", import),
        row("Warm click", clicked, "`docker exec xdotool click`", xdotool),
        row("Warm click", clicked, "`docker exec xdotool mousedown mouseup`", without_delay),
    ];
    // On the relay a new process needs an exec of its own.
    if link == Link::Direct {
        rows.insert(1, row("`cofferdam screenshot`", cli, "`docker exec import`", import));
    }
    rows
}
