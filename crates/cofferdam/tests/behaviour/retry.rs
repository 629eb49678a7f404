//! At most once, and each byte once, whatever happens to the link or the caller.

use std::io::Read;

use cofferdam_lab::{Direction, memory_kib, wait_until};
use rustix::process::Signal;
use serde_json::json;

use crate::process::{actions, assert_has, random_bytes};
use crate::world::{ALL, BOX, Backend, LINKS, PROXIED, World, await_sleeper, parent_of};

crate::cases! {
    ALL => [
        a_cut_link_is_resumed,
        a_killed_caller_gets_the_first_result_by_its_id,
        callers_with_one_id_share_one_run,
        an_id_is_bound_to_its_arguments_once_something_ran,
        input_arrives_once_across_cuts,
    ],
    LINKS => [a_flood_arrives_once_in_flat_memory],
    PROXIED => [a_stalled_link_is_replaced, a_frozen_way_in_is_an_error_and_the_id_fetches_the_result],
    &[Backend::Local] => [a_link_cut_at_any_byte_runs_the_command_once],
}

const GATED: &str = "echo x >> n; echo before; until [ -e go ]; do sleep 0.02; done; echo after; exit 7";

fn a_cut_link_is_resumed(world: &World) {
    world.up(&[]);
    let mut running = world.spawn_exec(&[], GATED);
    assert_eq!(running.line(), "before\n");
    assert!(running.cut_link());
    world.sh("touch go");
    let finished = running.finish();
    assert_eq!((finished.status, finished.text()), (7, "after\n".into()));
    assert_has(finished.stderr, "reconnected");
    assert_eq!(world.sh("cat n"), "x");
}

fn a_link_cut_at_any_byte_runs_the_command_once(world: &World) {
    let proxy = world.up_behind_proxy();
    let mut runs = 0;
    for direction in [Direction::ToServer, Direction::ToClient] {
        for byte in 0.. {
            proxy.cut_after(direction, byte);
            let finished =
                world.spawn_exec(&["-i"], "echo x >> n; cat; echo err >&2; exit 7").finish_with(b"input");
            assert_eq!(
                (finished.status, finished.text()),
                (7, "input".into()),
                "byte {byte}: {}",
                finished.stderr
            );
            assert_eq!(finished.stderr.lines().filter(|line| *line == "err").count(), 1);
            runs += 1;
            if proxy.disarm() {
                assert!(byte > 100);
                break;
            }
        }
    }
    assert_eq!(world.sh("wc -l < n"), runs.to_string());
}

fn a_killed_caller_gets_the_first_result_by_its_id(world: &World) {
    world.up(&[]);
    for finishes_meanwhile in [false, true] {
        let id = format!("key {finishes_meanwhile}");
        world.sh("rm -f go n");
        let mut first = world.spawn_exec(&["--id", &id], GATED);
        assert_eq!(first.line(), "before\n");
        first.signal(Signal::KILL);
        let mut output = String::new();
        let repeat = if finishes_meanwhile {
            world.sh("touch go");
            world.spawn_exec(&["--id", &id], GATED)
        } else {
            let mut repeat = world.spawn_exec(&["--id", &id], GATED);
            output = repeat.line();
            world.sh("touch go");
            repeat
        };
        let finished = repeat.finish();
        assert_eq!((finished.status, output + &finished.text()), (7, "before\nafter\n".into()));
        // The journal has it, so it outlives the guest.
        world.cli(&["stop", BOX]).ok();
        let receipt = world.receipt(&["--id", &id], GATED);
        assert_eq!(
            (&receipt["exit_code"], &receipt["stdout"]["text"]),
            (&json!(7), &json!("before\nafter\n"))
        );
        assert_eq!(world.sh("cat n"), "x");
    }
}

fn callers_with_one_id_share_one_run(world: &World) {
    world.up(&[]);
    let script = "echo x >> n; head -c 3000000 /dev/urandom";
    let callers: Vec<_> = (0..6).map(|_| world.spawn_exec(&["--id", "one"], script)).collect();
    let outputs: Vec<_> = std::thread::scope(|scope| {
        let readers: Vec<_> =
            callers.into_iter().map(|caller| scope.spawn(|| caller.finish().stdout)).collect();
        readers.into_iter().map(|reader| reader.join().unwrap()).collect()
    });
    assert!(outputs.iter().all(|output| output.len() == 3_000_000 && *output == outputs[0]));
    assert!(world.exec(&["--id", "one"], script).stdout == outputs[0]);
    assert_eq!(world.sh("cat n"), "x");
}

fn an_id_is_bound_to_its_arguments_once_something_ran(world: &World) {
    world.up(&[]);
    world.exec(&["--json", "--id", "k", "-w", "new"], "echo x >> n").error("cwd_not_found");
    world.exec(&["--id", "k", "-w", "new", "--mkdir"], "echo x >> n").ok();
    for (options, script) in [
        (&["-w", "new"][..], "echo y >> n"),
        (&[], "echo x >> n"),
        (&["-w", "new", "-e", "A=1"], "echo x >> n"),
    ] {
        world.exec(&[options, &["--json", "--id", "k"]].concat(), script).error("id_conflict");
    }
    assert_eq!(world.sh("cat new/n; ls"), "x\nnew");
}

fn input_arrives_once_across_cuts(world: &World) {
    world.up(&[]);
    let input = random_bytes(8_000_000);
    let mut running = world.spawn_exec(&["-i"], "cat > in; cat in");
    for part in input.chunks(2_000_000) {
        running.write(part);
        assert!(running.cut_link());
    }
    let finished = running.finish();
    assert!(finished.status == 0 && finished.stdout == input, "{}", finished.stderr);
}

fn a_flood_arrives_once_in_flat_memory(world: &World) {
    // Past 2 GB once, and elsewhere several times the memory that is allowed.
    let megabytes = if world.backend == Backend::Local { 2_200 } else { 200 };
    world.up(&[]);
    // A period that divides no buffer size shows a byte that is lost or repeated.
    let period = random_bytes(1_000_000);
    world.spawn_exec(&["-i"], "cat > period").finish_with(&period).ok();
    let sleep = world.sleep();
    world.exec(&["-d"], &format!("exec {sleep}")).ok();
    let guest = parent_of(parent_of(await_sleeper(&sleep)));
    let mut running = world.spawn_exec(&[], &format!("cat $(yes period | head -n {megabytes})"));
    let (mut buffer, mut host_peak) = (vec![0; period.len()], 0);
    for index in 0..megabytes {
        running.stdout.as_mut().unwrap().read_exact(&mut buffer).unwrap();
        assert!(buffer == period, "period {index} differs");
        assert!(index != megabytes / 2 || running.cut_link());
        if index == megabytes - 10 {
            host_peak = running.peak_memory_kib();
        }
    }
    assert_eq!(running.finish().ok(), "");
    assert!(host_peak < 32 << 10, "the host took {host_peak} KiB");
    assert!(memory_kib(guest, "VmHWM").unwrap() < 16 << 10);
}

fn a_stalled_link_is_replaced(world: &World) {
    let proxy = world.up_behind_proxy();
    let running = world.spawn_exec(&["--json"], GATED);
    wait_until("the command to start", || world.exec(&[], "test -e n").status == 0);
    proxy.stall();
    world.sh("touch go");
    let receipt = running.finish().json();
    assert_eq!(
        (&receipt["stdout"]["text"], actions(&receipt)),
        (&json!("before\nafter\n"), vec!["reconnected"])
    );
    assert_eq!(world.sh("cat n"), "x");
}

fn a_frozen_way_in_is_an_error_and_the_id_fetches_the_result(world: &World) {
    let proxy = world.up_behind_proxy();
    // It must also do for the first link, on a loaded machine.
    let patience = if world.backend.is_local() { "2" } else { "12" };
    let running = world.spawn_exec(&["--json", "--patience", patience], GATED);
    wait_until("the command to start", || world.exec(&[], "test -e n").status == 0);
    proxy.freeze();
    let code = if world.backend.is_local() { "unresponsive" } else { "backend_unreachable" };
    let error = running.finish().error(code);
    assert_eq!((&error["ran"], &error["retryable"]), (&json!("maybe"), &json!(true)));
    let ran = world.exec(&["--json", "--patience", "1"], "touch ran").error(code)["ran"].clone();
    // A server may still hold its link, and cannot then know that the request expired unread. `ls` shows that below.
    assert!(ran == "no" || (world.backend == Backend::Server && ran == "maybe"), "{ran}");
    proxy.thaw();
    world.sh("touch go");
    let finished = world.exec(&["--id", error["id"].as_str().unwrap()], GATED);
    assert_eq!((finished.status, finished.text()), (7, "before\nafter\n".into()), "{}", finished.stderr);
    assert_eq!(world.sh("cat n; ls"), "x\ngo\nn");
}
