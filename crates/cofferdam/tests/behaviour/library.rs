//! The Rust library, whose link stays open between calls.

use std::io::Write;
use std::os::unix::net::UnixListener;
use std::time::Duration;

use cofferdam::{
    Action, CancellationToken, Code, Command, Outcome, Ran, RepairPolicy, Sandbox, Spec, Streams, Wait,
};
use cofferdam_lab::wait_until;
use cofferdam_protocol::{Event, Hello, MAGIC, ToHost};
use futures_util::FutureExt;

use crate::world::{BOX, Backend, DOCKER, LINKS, World, await_sleeper, sleepers};

crate::cases! {
    LINKS => [many_calls_share_one_link, a_dropped_or_cancelled_call_ends_its_tree, a_cancelled_wait_never_ends_the_job, a_call_that_returns_early_has_given_all_its_input],
    DOCKER => [healthy_calls_make_no_engine_request, an_open_link_is_repaired, a_call_given_up_on_does_not_run_on_waking],
    &[Backend::Local] => [a_dropped_handle_leaves_a_sandbox_that_stops_itself, a_guest_that_lies_is_a_protocol_violation],
}

pub fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap()
}

pub fn open(world: &World) -> Sandbox {
    world.home().sandbox(BOX).unwrap()
}

fn many_calls_share_one_link(world: &World) {
    world.up(&[]);
    let sandbox = open(world);
    runtime().block_on(async {
        let call = |n: u8| {
            let sandbox = sandbox.clone();
            tokio::spawn(async move {
                sandbox.exec(Command::script(format!("cat; exit {n}")).input(vec![n; 70_000])).await
            })
        };
        for (n, receipt) in (0..).zip(futures_util::future::join_all((0..64).map(call)).await) {
            let receipt = receipt.unwrap().unwrap();
            assert!(
                receipt.exit_code == Some(n)
                    && receipt.stdout.data == vec![n; 70_000]
                    && receipt.repairs.is_empty()
            );
        }
        // More than the guest keeps whole.
        for _ in 0..700 {
            assert!(sandbox.exec(Command::argv(["true"])).await.unwrap().success());
        }
    });
}

fn a_call_that_returns_early_has_given_all_its_input(world: &World) {
    world.up(&[]);
    let (runtime, sandbox) = (runtime(), open(world));
    let input: Vec<u8> = (0..1_500_000u32).flat_map(u32::to_le_bytes).collect();
    let command = Command::script("until rm go 2>&-; do sleep 0.05; done; cat >taken").input(input.clone());
    for command in [command.clone().wait(Duration::ZERO), command.detach()] {
        let receipt = runtime.block_on(sandbox.exec(command)).unwrap();
        assert_eq!(receipt.outcome, Outcome::Running);
        world.sh("touch go");
        assert!(runtime.block_on(sandbox.job(&receipt.id).wait(Wait::exit())).unwrap().success());
        assert!(world.read("taken") == input);
    }
}

fn a_dropped_or_cancelled_call_ends_its_tree(world: &World) {
    world.up(&[]);
    let (runtime, sandbox) = (runtime(), open(world));
    for drops in [true, false] {
        let (sleep, token, sandbox) = (world.sleep(), CancellationToken::new(), sandbox.clone());
        let (command, streams) =
            (Command::script(format!("setsid {sleep} & wait")), Streams::new().cancel_on(token.clone()));
        let call = runtime.spawn(async move { sandbox.exec_with(command, streams).await });
        await_sleeper(&sleep);
        if drops {
            call.abort();
        } else {
            token.cancel();
            assert_eq!(runtime.block_on(call).unwrap().unwrap().outcome, Outcome::Cancelled);
        }
        wait_until("the tree to end", || sleepers(&sleep).is_empty());
    }
}

fn a_cancelled_wait_never_ends_the_job(world: &World) {
    world.up(&[]);
    let id = world.start(&[], "until [ -e go ]; do sleep 0.05; done");
    let job = open(world).job(&id);
    // With one thread the link stands still between polls, so each cancel comes before the guest's answer.
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        for polls in 0..8 {
            assert_eq!(job.wait(Wait::nothing()).await.unwrap().outcome, Outcome::Running);
            let token = CancellationToken::new();
            let mut wait = Box::pin(job.wait_with(Wait::exit(), Streams::new().cancel_on(token.clone())));
            assert!((0..polls).all(|_| wait.as_mut().now_or_never().is_none()));
            token.cancel();
            let left = wait.await.map(|receipt| receipt.outcome).map_err(|error| error.code());
            assert!(matches!(left, Ok(Outcome::Running) | Err(Code::Cancelled)), "{polls} polls: {left:?}");
        }
    });
    world.sh("touch go");
    world.cli(&["wait", BOX, &id]).ok();
}

fn healthy_calls_make_no_engine_request(world: &World) {
    let (proxy, runtime, sandbox) = (world.up_behind_proxy(), runtime(), open(world));
    let requests_of_a_call = |_| {
        let before = proxy.requests();
        assert!(runtime.block_on(sandbox.exec(Command::argv(["true"]))).unwrap().success());
        proxy.requests() - before
    };
    // The first opens the link, and a machine that stalls for a moment earns one look at the engine.
    assert!((0..50).map(requests_of_a_call).filter(|requests| *requests > 0).count() <= 5);
}

fn an_open_link_is_repaired(world: &World) {
    world.up(&[]);
    let (runtime, sandbox) = (runtime(), open(world));
    let count = || runtime.block_on(sandbox.exec(Command::script("echo >> n; wc -l < n"))).unwrap();
    count();
    let faults = [
        (&["pause"][..], Action::Unpaused, 1),
        (&["stop"], Action::Restarted, 2),
        (&["rm", "-f"], Action::Recreated, 3),
    ];
    for ((verb, action, generation), runs) in faults.into_iter().zip(2..) {
        world.to_container(verb);
        let receipt = count();
        let actions: Vec<_> = receipt.repairs.iter().map(|repair| repair.action).collect();
        assert_eq!(
            (actions, receipt.generation, receipt.stdout.text()),
            (vec![action], generation, format!("{runs}\n").into())
        );
    }
}

fn a_call_given_up_on_does_not_run_on_waking(world: &World) {
    world.up(&[]);
    let (runtime, sandbox) = (runtime(), open(world));
    runtime.block_on(sandbox.exec(Command::argv(["true"]))).unwrap();
    world.to_container(&["pause"]);
    let patience = Duration::from_secs(1);
    let impatient = sandbox.clone().with_repair(RepairPolicy::None).with_patience(patience);
    let command = Command::script("echo x >> n");
    let error = runtime.block_on(impatient.exec(command.clone())).unwrap_err();
    assert_eq!(error.code(), Code::SandboxPaused);
    // The request is void once the patience that it was sent with is over.
    std::thread::sleep(patience);
    assert_eq!(world.sh("ls"), "");
    assert!(runtime.block_on(sandbox.exec(command.id(error.id().unwrap()))).unwrap().success());
    assert_eq!(world.sh("cat n"), "x");
}

fn a_dropped_handle_leaves_a_sandbox_that_stops_itself(world: &World) {
    let (runtime, home, sleep) =
        (runtime(), world.home().with_patience(Duration::from_secs(10)), world.sleep());
    let sandbox = runtime.block_on(home.create(Spec::local().with("service", &sleep).unwrap())).unwrap();
    await_sleeper(&sleep);
    drop(sandbox);
    wait_until("it to stop", || sleepers(&sleep).is_empty());
    if world.backend == Backend::Server {
        wait_until("its lease to end", || world.server().log().contains("lease_ended"));
    } else {
        assert_eq!(runtime.block_on(home.gc()).unwrap().sandboxes.len(), 1);
    }
}

/// A real guest cannot be made to lie, so a script takes its socket and borrows its greeting.
fn a_guest_that_lies_is_a_protocol_violation(world: &World) {
    world.up(&[]);
    let (runtime, socket) = (runtime(), world.sandbox_folders()[0].join("guest.sock"));
    let hello: Hello = runtime.block_on(async {
        let stream = tokio::net::UnixStream::connect(&socket).await.unwrap();
        match cofferdam_protocol::wire::Inbox::new(stream, cofferdam_protocol::Decoder::after_magic())
            .next()
            .await
            .unwrap()
        {
            (ToHost::Hello(hello), _) => hello,
            other => panic!("{other:?}"),
        }
    });
    std::fs::remove_file(&socket).unwrap();
    let listener = UnixListener::bind(&socket).unwrap();
    let output = |stream, offset| {
        cofferdam_protocol::encode(
            &ToHost::Event { channel: 0, event: Event::Output { stream, offset } },
            b"x",
        )
    };
    for lie in [vec![0xff; 8], output(2, 0), [output(0, 5), output(0, 0)].concat(), output(0, u64::MAX)] {
        let sandbox = open(world);
        let call = runtime.spawn(async move { sandbox.exec(Command::argv(["true"])).await });
        let (mut link, _) = listener.accept().unwrap();
        link.write_all(&[MAGIC, &cofferdam_protocol::encode(&ToHost::Hello(hello.clone()), &[])].concat())
            .unwrap();
        std::io::Read::read_exact(&mut link, &mut [0; 8]).unwrap();
        link.write_all(&lie).unwrap();
        let error = runtime.block_on(call).unwrap().unwrap_err();
        assert_eq!((error.code(), error.ran()), (Code::ProtocolViolation, Ran::Maybe));
    }
}
