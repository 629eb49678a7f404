//! Short stories that need a sandbox to themselves, told after a round: readers that die or freeze, idle stops, races
//! of `up`, `rm` and `stop`, calls that fail, snapshots and groups. Each is judged as it ends.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::time::Duration;

use cofferdam_lab::{Pinned, holds_within};
use fastrand::Rng;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::check::{Breach, Violation, require};
use crate::report::Report;
use crate::stage::{Stage, Target, ask, reply, spawn};
use crate::{group_story, snapshot_story};

/// How many sandboxes and volumes one telling makes at most.
pub const SANDBOXES: usize = 6;
const AMPLE: Duration = Duration::from_secs(120);

const GROUP: &str = "a group, with three calls under faults";

type Story = fn(&Stage, &Target, &mut Rng) -> Result<(), String>;

const STORIES: [(&str, Story); 6] = [
    ("a large output, with its reader killed or frozen", large_output),
    ("an idle stop, with a service", idle_stop),
    ("`up` beside `rm` or `stop`", race),
    ("twenty path calls, of which some fail", failing_calls),
    ("a snapshot and its restore, each under a fault", snapshot_story::tell),
    (GROUP, group_story::tell),
];

pub fn tell(stage: &Stage, times: u64, random: &mut Rng, report: &mut Report) {
    for (target, _) in stage.targets.iter().cycle().zip(0..times) {
        let has_groups = stage.docker.is_some() || stage.cluster.is_some();
        for (name, story) in STORIES.into_iter().filter(|(name, _)| has_groups || *name != GROUP) {
            report.count_hazard(name);
            report.violations.extend(story(stage, target, random).err().map(|lie| Violation {
                breach: Breach::FalseResult,
                detail: format!("{name}, at {}: {lie}", target.name),
            }));
        }
    }
}

/// The job ends by itself, and a reader that comes back has all of it or fails.
fn large_output(stage: &Stage, target: &Target, random: &mut Rng) -> Result<(), String> {
    let (id, mebibytes, is_killed) = (stage.next_id(), random.u64(10..70), random.bool());
    // The round's faults may have left it in a crash loop.
    ask(target, &["up", &target.name]);
    let script = format!(
        "echo; until [ -e go{id} ]; do sleep 0.02; done; dd if=/dev/zero bs=1M count={mebibytes} 2>/dev/null"
    );
    let options = ["--id", &id, "--timeout", "2m", "--patience", "10m", "-c", &script];
    let mut caller = spawn(target.cli(&["exec", &target.name]).args(options));
    let mut output = BufReader::new(caller.stdout.take().expect("its output is piped"));
    output.read_line(&mut String::new()).expect("read its first line");
    let reader = Pinned::open(caller.id()).expect("pin the caller");
    if is_killed {
        reader.signal(Signal::KILL);
    } else {
        reader.freeze();
    }
    fs::write(target.workspace.join(format!("go{id}")), "").expect("let the output go");
    let receipt = ask(target, &["wait", &target.name, &id, "--max-output", "10"]);
    reader.signal(Signal::CONT);
    let read = io::copy(&mut output, &mut io::sink()).expect("read the rest");
    let succeeded = caller.wait().expect("wait for the caller").success();
    let whole = mebibytes << 20;
    require(receipt["exit_code"] == 0 && receipt["stdout"]["bytes"] == whole + 1, &receipt.to_string())?;
    require(
        is_killed || succeeded == (read == whole),
        &format!("{read} of {whole} bytes, success: {succeeded}"),
    )
}

/// A service runs once at each boot.
fn idle_stop(stage: &Stage, target: &Target, random: &mut Rng) -> Result<(), String> {
    let name = format!("idle-{}", stage.next_id());
    let service = format!("echo >> {name}; sleep {}", [0, 1, 3000][random.usize(..3)]);
    let made = reply(spawn(stage.up(target, &name).args(["--json", "--idle", "2", "--service", &service])));
    let has_stopped = holds_within(AMPLE, || ask(target, &["status", &name])["state"] != "running");
    let count = format!("until [ $(wc -l < {name}) -gt 1 ]; do sleep 0.05; done; wc -l < {name}");
    let receipt = ask(target, &["exec", &name, "--timeout", "30", "-c", &count]);
    ask(target, &["rm", &name]);
    require(made["state"] == "running" && has_stopped, &format!("it did not start and stop: {made}"))?;
    require(receipt["stdout"]["text"] == "2\n", &format!("two boots, and {receipt}"))
}

/// What each caller is told, and what is so afterwards, fit one order of the calls.
fn race(stage: &Stage, target: &Target, random: &mut Rng) -> Result<(), String> {
    let (name, verb) = (format!("race-{}", stage.next_id()), ["rm", "stop"][random.usize(..2)]);
    let up = || spawn(stage.up(target, &name).arg("--json"));
    reply(up());
    let other = spawn(&mut target.cli(&[verb, &name, "--json"]));
    std::thread::sleep(Duration::from_millis(random.u64(..20)));
    let (up, other, after) = (reply(up()), reply(other), ask(target, &["status", &name]));
    let removals: Vec<Child> = (0..4).map(|_| spawn(&mut target.cli(&["rm", &name, "--json"]))).collect();
    let removals: Vec<Value> = removals.into_iter().map(reply).collect();
    let story = format!("up: {up}; {verb}: {other}; then: {after}; four removals: {removals:?}");
    let told = |removed: bool| removals.iter().filter(|said| said[0]["removed"] == removed).count();
    let was_there = usize::from(after["error"]["code"] != "sandbox_not_found");
    let other_succeeded = other[0]["removed"] == true || other["state"] == "stopped";
    require(up["state"] == "running" && other_succeeded, &story)?;
    require(after["state"] == "running" || after["state"] == "stopped" || was_there == 0, &story)?;
    require((told(true), told(false)) == (was_there, 4 - was_there), &story)
}

/// `ran: no` means that the host sees no change.
fn failing_calls(stage: &Stage, target: &Target, random: &mut Rng) -> Result<(), String> {
    let top = format!("tree{}", stage.next_id());
    let plant =
        format!("mkdir -p {top}/d/in; cd {top}; echo a > f; echo b > d/g; ln -s d link; ln -s gone dangling");
    ask(target, &["exec", &target.name, "-c", &plant]);
    let mut agent = spawn(target.cli(&["call", &target.name]).stdin(Stdio::piped()));
    let mut requests = agent.stdin.take().expect("its input is piped");
    let mut answers = BufReader::new(agent.stdout.take().expect("its output is piped")).lines();
    let too_long = format!("new/{}", "n".repeat(300));
    let paths =
        ["f", "f/", "d", "d/.", "d/in/..", "link/", "link/g", "dangling/", "new/../f", "d/new/d", &too_long];
    let judgement = (0..20).try_for_each(|_| {
        let [path, to] = [(); 2].map(|()| format!("{top}/{}", paths[random.usize(..paths.len())]));
        let (tool, arguments) = match random.u8(..6) {
            0 => ("write_file", json!({"path": path, "content": "c"})),
            1 => ("edit_file", json!({"path": path, "old": "a", "new": "aa"})),
            2 => ("path", json!({"action": "mkdir", "path": path})),
            3 => ("path", json!({"action": "rename", "path": path, "to": to})),
            4 => ("path", json!({"action": "remove", "path": path, "recursive": random.bool()})),
            _ => ("exec", json!({"argv": ["no-such-program"], "cwd": path, "mkdir": true})),
        };
        let before = tree(&target.workspace.join(&top));
        writeln!(requests, "{}", json!({"id": 1, "tool": tool, "args": arguments})).expect("send a call");
        let answer = answers.next().and_then(Result::ok).ok_or("no answer")?;
        let answer: Value = serde_json::from_str(&answer).map_err(|_| answer)?;
        let is_same = before == tree(&target.workspace.join(&top));
        require(!before.is_empty(), "the tree was not planted")?;
        require(
            answer["error"]["ran"] != "no" || is_same,
            &format!("{tool} {arguments} had an effect: {answer}"),
        )
    });
    drop(requests);
    agent.wait().expect("wait for cofferdam");
    judgement
}

/// Every path at and below `top`, with the content of those that are files.
fn tree(top: &Path) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
    let Ok(found) = top.symlink_metadata() else { return BTreeMap::new() };
    let mut all = BTreeMap::from([(top.to_owned(), fs::read(top).ok())]);
    if found.is_dir() {
        all.extend(fs::read_dir(top).expect("list a folder").flatten().flat_map(|entry| tree(&entry.path())));
    }
    all
}
