//! A snapshot and its restore, each under a fault. The host's own view of the files is the checker.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use cofferdam_lab::Pinned;
use fastrand::Rng;
use serde_json::Value;

use crate::check::require;
use crate::faults::{Saboteur, deck};
use crate::plan::Mix;
use crate::stage::{Stage, Target, ask, reply, spawn};

const PLANT: &str = "mkdir -p empty d; ln -s d link; head -c 3000000 /dev/urandom > large
    i=0; while [ $i -lt 500 ]; do i=$((i+1)); echo $i > d/$i; done; chmod 600 d/7; touch -t 200001010000 d/8";
const SPOIL: &str = "rmdir empty; rm link large d/1*; mkdir link; chmod 644 d/7
    for file in d/*; do echo more >> $file; done; echo new > link/new";

pub fn tell(stage: &Stage, target: &Target, random: &mut Rng) -> Result<(), String> {
    let [top, taking, restoring] = [(); 3].map(|()| stage.next_id());
    let (name, look) = (target.name.as_str(), || exactly(&target.workspace.join(&top)));
    let run = |script: &str| {
        // A fault may have left it in a crash loop.
        ask(target, &["up", name]);
        let receipt = ask(target, &["exec", name, "--cwd", &top, "--mkdir", "-c", script]);
        require(receipt["exit_code"] == 0, &format!("`{script}`: {receipt}")).map(|()| look())
    };

    let planted = run(PLANT)?;
    let mut take = vec!["snapshot", name, "--id", &taking];
    take.extend(random.bool().then_some("--workspace-only"));
    let (first, story) = under_fault(stage, target, &take, random);
    require(run("true")? == planted, &format!("a snapshot changed the files: {story}"))?;
    let (again, listed) = (ask(target, &take), ask(target, &["snapshots", name]));
    let made: Vec<&Value> =
        listed.as_array().into_iter().flatten().filter(|it| it["call"] == *taking).collect();
    let story = format!("{story}; again: {again}; there are {made:?}");
    let told = [&first, &again].map(|answer| answer["id"].as_str());
    require(made.len() <= 1, &format!("it was taken twice: {story}"))?;
    require(told.iter().flatten().all(|id| made.iter().any(|it| it["id"] == *id)), &story)?;
    let fresh = if made.is_empty() { ask(target, &["snapshot", name]) } else { made[0].clone() };
    let snapshot = fresh["id"].as_str().ok_or(format!("{story}; a new one: {fresh}"))?;

    let spoiled = run(SPOIL)?;
    let (answer, story) =
        under_fault(stage, target, &["restore", name, snapshot, "--id", &restoring], random);
    let after = run("true")?;
    require(after == planted || after == spoiled, &format!("the next call saw half a restore: {story}"))?;
    require(answer["snapshot"] != snapshot || after == planted, &format!("nothing was restored: {story}"))?;
    require(answer["error"]["ran"] != "no" || after == spoiled, &format!("it had an effect: {story}"))?;

    let last = ask(target, &["restore", name, snapshot]);
    require(look() == planted, &format!("the snapshot is not whole: {story}; then {last}"))
}

/// The call's answer, and what happened in words.
fn under_fault(stage: &Stage, target: &Target, arguments: &[&str], random: &mut Rng) -> (Value, String) {
    let fault = deck(target, Mix::Campaign { cli_percent: 100 }, random)[0];
    let (saboteur, delay) = (Saboteur::new(stage), Duration::from_millis(random.u64(..60)));
    let answer = std::thread::scope(|scope| {
        let call = scope.spawn(|| {
            let caller = spawn(target.cli(arguments).arg("--json"));
            let pinned = Arc::new(Pinned::open(caller.id()).expect("pin the caller"));
            target.offer_caller(&pinned);
            target.while_in_flight(|| reply(caller))
        });
        std::thread::sleep(delay);
        saboteur.inject(fault, target, random);
        call.join().expect("the caller's thread does not panic")
    });
    let story = format!("{arguments:?} under {fault:?} after {delay:?}: {answer}");
    (answer, story)
}

/// Every path at and below `top`, with its mode, owner, time, and its content or a link's target.
fn exactly(top: &Path) -> BTreeMap<PathBuf, (u32, u32, i64, i64, Vec<u8>)> {
    let Ok(found) = top.symlink_metadata() else { return BTreeMap::new() };
    let target = fs::read_link(top).map(|target| target.into_os_string().into_encoded_bytes());
    let content = target.or_else(|_| fs::read(top)).unwrap_or_default();
    let facts = (found.mode(), found.uid(), found.mtime(), found.mtime_nsec(), content);
    let mut all = BTreeMap::from([(top.to_owned(), facts)]);
    if found.is_dir() {
        all.extend(
            fs::read_dir(top).expect("list a folder").flatten().flat_map(|entry| exactly(&entry.path())),
        );
    }
    all
}
