//! A healthy call by the relay, and what a call asks of the engine.

use bollard::exec::StartExecResults;
use bollard::models::ExecConfig;
use cofferdam::Command;
use futures_util::StreamExt;

use crate::rig::{Link, Rig, succeed};
use crate::table::Row;
use crate::timing::{medians, time, turn};

const ROUNDS: usize = 40;
const COUNTED_CALLS: usize = 200;

pub fn run(rig: &Rig) -> Vec<Row> {
    let (relay, container, engine) = (rig.subject(Link::Relay), rig.peer_container(), rig.engine());

    let process = || time(|| succeed(&mut relay.cli("exec", &["-c", "true"])));
    let docker_exec =
        || time(|| succeed(rig.docker().command().args(["exec", &container, "sh", "-c", "true"])));
    let [process, docker_exec] = medians(ROUNDS, [&process, &docker_exec]);

    let warm = || turn(&|| drop(relay.exec(Command::script("true"))));
    let api = || turn(&|| rig.block_on(exec_by_api(&engine, &container)).expect("an exec by the Engine API"));
    let [warm, api] = medians(ROUNDS / 2, [&warm, &api]);

    vec![
        Row::timed("`cofferdam exec -c true`, relay", process, "`docker exec`", docker_exec),
        Row::timed("Warm library call, relay", warm, "Engine API", api),
        engine_requests(rig, Link::Direct),
        engine_requests(rig, Link::Relay),
    ]
}

pub async fn exec_by_api(engine: &bollard::Docker, container: &str) -> Result<(), bollard::errors::Error> {
    engine.inspect_container(container, None).await?;
    let config = ExecConfig {
        cmd: Some(["sh", "-c", "true"].map(String::from).into()),
        attach_stdout: Some(true),
        attach_stderr: Some(true),
        ..ExecConfig::default()
    };
    let exec = engine.create_exec(container, config).await?.id;
    if let StartExecResults::Attached { output, .. } = engine.start_exec(&exec, None).await? {
        output.count().await;
    }
    assert_eq!(engine.inspect_exec(&exec).await?.exit_code, Some(0));
    Ok(())
}

fn engine_requests(rig: &Rig, link: Link) -> Row {
    let proxy = rig.proxy();
    let subject = rig.subject_at(link, proxy.path());
    let before = proxy.requests();
    for _ in 0..COUNTED_CALLS {
        subject.exec(Command::script("true"));
    }
    // Silence must not look like a fault either.
    subject.exec(Command::script("sleep 1.5"));
    let requests = proxy.requests() - before;
    let work = format!("Engine requests in {COUNTED_CALLS} quick calls and a slow one, {}", link.name());
    Row::alone(work, requests.to_string())
}
