//! PentAGI's two tools.

use cofferdam_lab::wait_until;
use serde_json::json;

use super::Agent;
use crate::cases;
use crate::process::assert_has;
use crate::world::{BOX, Backend, World, await_sleeper};

cases! {
    &[Backend::Local, Backend::DockerDirect] => [terminal_merges_output_and_never_hangs, file_infers_its_action],
}

fn terminal_merges_output_and_never_hangs(world: &World) {
    let (mut agent, sleep) = (Agent::on_new_sandbox(world), world.sleep());
    for timeout in [json!(0), json!(-1), json!("99999"), json!(null)] {
        let input = "test -t 1 && echo out; echo err >&2; pwd; cat";
        let arguments =
            json!({"input": input, "cwd": "", "detach": "false", "timeout": timeout, "message": "probing"});
        assert_eq!(agent.text("terminal", arguments), "Exit 0.\nout\nerr\n/workspace\n");
    }
    assert_has(world.cli(&["log", BOX]).ok(), "probing");
    assert_eq!(agent.call("terminal", json!({"input": sleep, "timeout": 0.1}))["outcome"], "timed_out");
    // A busy machine may need more than the half second.
    wait_until("an early failure", || {
        agent.call("terminal", json!({"input": "exit 9", "detach": true}))["exit_code"] == 9
    });
    assert_eq!(agent.call("terminal", json!({"input": sleep, "detach": true}))["outcome"], "running");
    await_sleeper(&sleep);
    assert_has(agent.text("terminal", json!({"input": "read a; read b; read c"})), "cannot answer");
}

fn file_infers_its_action(world: &World) {
    let mut agent = Agent::on_new_sandbox(world);
    agent.call("file", json!({"path": "\"d/a\"", "content": "one\n", "diff": ""}));
    agent.call("file", json!({"path": "d/a", "content": "ignored", "diff": "@@\n-one\n+two\n"}));
    assert_eq!(agent.text("file", json!({"action": "", "path": "d/a", "content": ""})), "two\n");
    agent.error("file", json!({"action": "write_file", "path": "d/a"}), "invalid_argument");
    world.sh("seq 100000 > d/big; mkdir d/sub; for n in $(seq 200); do seq 200 > d/sub/$n; done");
    let folder = agent.text("file", json!({"action": "read_file", "path": "d"}));
    assert!(folder.starts_with("The folder d holds:\n--- d/a\ntwo\n--- d/big [588895 bytes"), "{folder}");
    assert!(folder.len() < 40_000 && folder.ends_with("Read a folder further down.]"), "{}", folder.len());
}
