//! A server that is killed, or a connection to it that is cut, in the middle of a stream.

use cofferdam_lab::{Direction, wait_until};

use crate::process::{Finished, Running, assert_has, random_bytes, sha256};
use crate::world::{BOX, Backend, World};

crate::cases! {
    &[Backend::Server] => [
        a_streamed_command_runs_once_and_each_byte_arrives_once,
        output_on_its_way_is_kept_though_the_command_runs_far_ahead,
        a_retry_is_no_replay,
        a_connection_cut_anywhere_runs_the_command_once,
        a_connection_that_goes_silent_is_replaced,
        a_copy_arrives_whole_each_way,
        a_write_and_a_read_carry_each_byte_once,
        a_followed_log_gives_each_entry_once,
    ],
}

/// More than a client keeps of its input, and the outage comes after it has begun to forget.
const SIZE: usize = 12_000_000;
const OUTAGE_AT: u64 = 7_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Outage {
    Cut,
    Restart,
}

const OUTAGES: [Outage; 2] = [Outage::Cut, Outage::Restart];

impl Outage {
    fn strike(self, world: &World) {
        if self == Self::Restart {
            world.server().kill_and_restart();
        }
        world.server().front().cut();
    }

    /// Runs the program, which must succeed, and strikes while its stream is held partway.
    #[track_caller]
    fn amid(self, world: &World, direction: Direction, arguments: &[&str], input: &[u8]) -> Finished {
        let front = world.server().front();
        front.stall_after(direction, OUTAGE_AT);
        let running = world.spawn(arguments);
        let finished = std::thread::scope(|scope| {
            let finishing = scope.spawn(|| running.finish_with(input));
            wait_until("the stream to be held", || front.stalled() > 0 || finishing.is_finished());
            self.strike(world);
            finishing.join().unwrap()
        });
        assert_eq!(finished.status, 0, "{self:?}, {direction:?}: {}", finished.stderr);
        assert!(!front.disarm(), "the stream ended before the outage");
        finished
    }
}

fn a_streamed_command_runs_once_and_each_byte_arrives_once(world: &World) {
    world.up(&[]);
    let input = random_bytes(SIZE);
    for outage in OUTAGES {
        for direction in [Direction::ToServer, Direction::ToClient] {
            let exec = ["exec", BOX, "-i", "-c", "echo x >> n; cat"];
            let output = outage.amid(world, direction, &exec, &input).stdout;
            assert!(output == input, "{outage:?}, {direction:?}: {} bytes came", output.len());
            assert_eq!(world.sh("cat n; rm n"), "x");
        }
    }
}

fn output_on_its_way_is_kept_though_the_command_runs_far_ahead(world: &World) {
    world.up(&[]);
    // Over twice what a sandbox keeps when nobody reads.
    world.sh("head -c 36000000 /dev/urandom > large");
    let expected = world.sh("sha256sum < large");
    for outage in OUTAGES {
        let output = outage.amid(world, Direction::ToClient, &["exec", BOX, "-c", "cat large"], b"").stdout;
        assert_eq!(format!("{}  -", sha256(&output)), expected, "{outage:?}: {} bytes came", output.len());
    }
}

fn a_retry_is_no_replay(world: &World) {
    world.up(&[]);
    let front = world.server().front();
    world.cli(&["exec", BOX, "--id", "reader", "--detach", "--interactive", "--", "cat"]).ok();
    let calls: [&[&str]; 4] = [
        &["exec", BOX, "--json", "--id", "a", "-c", "true"],
        &["send", BOX, "reader", "--json", "--id", "d", "--text", "x"],
        &["write", BOX, "file", "--json", "--id", "b"],
        &["snapshot", BOX, "--json", "--id", "c"],
    ];
    for call in calls {
        let is_replayed = || world.spawn(call).finish_with(b"").ok().contains(r#""replayed":true"#);
        // The answer is lost, so the call has been made.
        front.cut_after(Direction::ToClient, 1);
        assert!(!is_replayed() && !front.disarm(), "{call:?}");
        assert!(is_replayed(), "{call:?}");
    }
}

fn a_connection_cut_anywhere_runs_the_command_once(world: &World) {
    world.up(&[]);
    let (front, mut runs) = (world.server().front(), 0);
    for direction in [Direction::ToServer, Direction::ToClient] {
        // Most bytes are those of headers, and one of them is like the next.
        for byte in (0..).step_by(23) {
            front.cut_after(direction, byte);
            let finished = world.spawn_exec(&["-i"], "echo x >> n; cat; exit 7").finish_with(b"input");
            assert_eq!(
                (finished.status, finished.text()),
                (7, "input".into()),
                "{byte}: {}",
                finished.stderr
            );
            runs += 1;
            if front.disarm() {
                assert!(byte > 100);
                break;
            }
        }
    }
    assert_eq!(world.sh("wc -l < n"), runs.to_string());
}

fn a_connection_that_goes_silent_is_replaced(world: &World) {
    let front = world.server().front();
    world.up(&[]);
    let script = "echo x >> n; echo before; until [ -e go ]; do sleep 0.02; done; echo after";
    let mut running = world.spawn_exec(&["--patience", "10"], script);
    assert_eq!(running.line(), "before\n");
    front.stall();
    world.sh("touch go");
    let finished = running.finish();
    assert_eq!((finished.ok(), world.sh("cat n")), ("after\n".into(), "x".into()));
    assert_has(finished.stderr, "reconnected");
}

fn a_copy_arrives_whole_each_way(world: &World) {
    world.up(&[]);
    let content = random_bytes(SIZE);
    world.file("tree/large", &content);
    world.file("tree/small", "small");
    for outage in OUTAGES {
        // A repeat that took the first attempt's folder for the destination would put the tree inside it.
        let (there, back) = (format!("{BOX}:{outage:?}"), format!("back-{outage:?}"));
        outage.amid(world, Direction::ToServer, &["cp", "tree", &there], b"");
        let found = world.sh(&format!("cd {outage:?}; ls -A; sha256sum < large"));
        assert_eq!(found, format!("large\nsmall\n{}  -", sha256(&content)));

        outage.amid(world, Direction::ToClient, &["cp", &there, &back], b"");
        let back = world.path(&back);
        assert_eq!(back.read_dir().unwrap().count(), 2);
        assert!(std::fs::read(back.join("large")).unwrap() == content);
        assert_eq!(std::fs::read(back.join("small")).unwrap(), b"small");
    }
    assert_eq!(world.sh("ls -A"), "Cut\nRestart");
}

fn a_write_and_a_read_carry_each_byte_once(world: &World) {
    world.up(&[]);
    let content = random_bytes(SIZE);
    for outage in OUTAGES {
        world.sh("rm -f large");
        outage.amid(world, Direction::ToServer, &["write", BOX, "large"], &content);
        let output = outage.amid(world, Direction::ToClient, &["read", BOX, "large"], b"").stdout;
        assert!(output == content, "{outage:?}: {} bytes came", output.len());
    }
}

fn a_followed_log_gives_each_entry_once(world: &World) {
    world.server().front();
    world.up(&[]);
    let (mut follower, mut followed) = (world.spawn(&["log", BOX, "--json", "--follow"]), String::new());
    let mut catch_up = |follower: &mut Running| {
        world.sh("echo more");
        let whole = world.cli(&["log", BOX, "--json"]).ok();
        for _ in followed.lines().count()..whole.lines().count() {
            followed += &follower.line();
        }
        assert_eq!(followed, whole);
    };
    catch_up(&mut follower);
    for outage in OUTAGES {
        outage.strike(world);
        catch_up(&mut follower);
    }
}
