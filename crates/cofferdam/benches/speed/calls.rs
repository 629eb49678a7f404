//! A healthy call, as a whole process and on a warm library handle.

use bollard::exec::StartExecResults;
use bollard::models::ExecConfig;
use cofferdam::Command;
use futures_util::StreamExt;

use crate::rig::{Link, Rig, Subject, succeed};
use crate::table::{Row, Target};
use crate::timing::{medians, time, turn};

const ROUNDS: usize = 40;
const COUNTED_CALLS: usize = 200;

pub fn run(rig: &Rig) -> Vec<Row> {
    let (direct, relay, container) =
        (rig.subject(Link::Direct), rig.subject(Link::Relay), rig.peer_container());

    let process = |subject: &Subject| time(|| succeed(&mut subject.cli("exec", &["-c", "true"])));
    let docker_exec =
        || time(|| succeed(rig.docker().command().args(["exec", &container, "sh", "-c", "true"])));
    let [cli_direct, cli_relay, docker_exec] =
        medians(ROUNDS, [&|| process(&direct), &|| process(&relay), &docker_exec]);

    let engine = rig.engine();
    let warm = |subject: &Subject| turn(&|| drop(subject.exec(Command::script("true"))));
    let api = || turn(&|| rig.block_on(exec_by_api(&engine, &container)).expect("an exec by the Engine API"));
    let [warm_direct, warm_relay, api] = medians(ROUNDS / 2, [&|| warm(&direct), &|| warm(&relay), &api]);

    let (cli, by_api) = ("`cofferdam exec -c true`", "Engine API inspect, create, start, inspect");
    vec![
        Row::timed(
            format!("{cli}, direct"),
            cli_direct,
            "`docker exec`",
            docker_exec,
            Target::TimesFaster(10.0),
        ),
        Row::timed(format!("{cli}, relay"), cli_relay, "`docker exec`", docker_exec, Target::None),
        Row::timed("Warm library call, direct", warm_direct, by_api, api, Target::TimesFaster(30.0)),
        Row::timed("Warm library call, relay", warm_relay, by_api, api, Target::TimesFaster(30.0)),
        engine_requests(rig, Link::Direct),
        engine_requests(rig, Link::Relay),
    ]
}

async fn exec_by_api(engine: &bollard::Docker, container: &str) -> Result<(), bollard::errors::Error> {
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
    Row::alone(work, requests.to_string(), "none".into(), requests == 0)
}
