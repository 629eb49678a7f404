//! A restore is exact, and can be taken back.

use cofferdam_lab::wait_until;
use serde_json::json;

use super::{PLANT, WRECK, all_snapshots, call, changes, snapshot, state, stored_bytes};
use crate::life::lose_workspace;
use crate::process::{actions, assert_has};
use crate::world::{ALL, BOX, Backend, LOCAL, MADE, ROOTED, World, await_sleeper, sleepers};

crate::cases! {
    ALL => [a_restore_is_exact_and_can_be_undone, a_restore_ends_jobs_and_starts_services_again, a_snapshot_is_of_one_moment],
    MADE => [a_lost_workspace_comes_back_from_the_last_snapshot],
    ROOTED => [owners_and_set_id_bits_are_kept],
    LOCAL => [
        an_id_makes_one_snapshot_and_one_restore,
        what_its_owner_may_not_read_is_kept,
        a_sparse_file_costs_only_its_data,
        other_mounts_are_left_alone,
        a_link_leads_no_restore_elsewhere,
        bad_names_are_refused,
    ],
}

fn a_restore_is_exact_and_can_be_undone(world: &World) {
    world.up(&["--workdir", "/workspace"]);
    world.sh(PLANT);
    let (planted, taken) = (state(world, BOX), call(world, "snapshot", &[]));
    let has_root = !matches!(world.backend, Backend::Ssh | Backend::Kubernetes | Backend::DockerExisting);
    assert_eq!(taken["covers"], if has_root { json!(["workspace", "root"]) } else { json!(["workspace"]) });
    assert!(taken["bytes"].as_u64().unwrap() > 1_000_000, "{taken}");
    world.sh(&format!("{WRECK}; touch /tmp/newer"));
    let wrecked = state(world, BOX);
    let restored = call(world, "restore", &[taken["id"].as_str().unwrap()]);
    assert_eq!((state(world, BOX), &restored["covers"]), (planted.clone(), &taken["covers"]));
    assert!(
        changes(&restored["changed"]).contains(&"m src/a".into()),
        "its size and time were the same: {restored}"
    );
    assert_eq!(world.exec(&[], "test -e /tmp/newer").status, i32::from(has_root));
    assert_eq!(call(world, "undo", &[])["snapshot"], restored["previous"]);
    assert_eq!(state(world, BOX), wrecked);
    world.sh("test -e /tmp/newer; chmod -R u+w .");
    world.cli(&["rm", BOX]).ok();
    assert_eq!(all_snapshots(world), [(); 0].map(|()| json!(0)));
    assert!(stored_bytes(world) < 600_000, "{}", stored_bytes(world));
}

fn a_restore_ends_jobs_and_starts_services_again(world: &World) {
    let (service, job) = (world.sleep(), world.sleep());
    world.up(&["--workdir", "/workspace", "--repair", "none", "--service", &format!("exec {service}")]);
    let (first, id) = (await_sleeper(&service), world.start(&[], &format!("echo so far; exec {job}")));
    await_sleeper(&job);
    let taken = snapshot(world, &["--workspace-only"]);
    assert_eq!((sleepers(&service), sleepers(&job).len()), (vec![first], 1), "a snapshot ends nothing");
    let restored = call(world, "restore", &[&taken]);
    assert_eq!(
        (actions(&restored), &restored["repairs"][0]["lost"]),
        (vec!["restored"], &json!(["processes"]))
    );
    assert_ne!(await_sleeper(&service), first);
    assert_eq!(sleepers(&job), [0; 0]);
    let receipt = world.cli(&["wait", BOX, &id, "--json"]).json();
    assert_eq!((&receipt["outcome"], &receipt["stdout"]["text"]), (&json!("lost"), &json!("so far\n")));
    assert_has(&receipt["repairs"][0]["cause"], &taken);
}

/// The job keeps `a` and `z` within one of each other, and there is much to read between the two.
fn a_snapshot_is_of_one_moment(world: &World) {
    world.up(&["--workdir", "/workspace"]);
    world.sh("mkdir m; for i in $(seq 300); do echo $i > m/$i; done; : > a; : > z");
    let writer = world.start(&[], "while :; do echo >> a; echo >> z; done");
    let lengths = || world.sh("wc -c < z").parse::<u64>().unwrap();
    let taken = [&["--workspace-only"][..], &["--workspace-only"], &[]].map(|options| {
        let before = lengths();
        wait_until("the job to write", || lengths() > before);
        snapshot(world, options)
    });
    assert_eq!(world.cli(&["output", BOX, &writer, "--json"]).json()["outcome"], "running");
    for id in taken {
        call(world, "restore", &[&id]);
        assert_has("0 1", &world.sh("echo $(($(wc -c < a) - $(wc -c < z)))"));
    }
}

fn a_lost_workspace_comes_back_from_the_last_snapshot(world: &World) {
    world.up(&["--setup", "echo set up > /tmp/mark; : > made"]);
    world.sh("rm -f made; echo old > file");
    snapshot(world, &[]);
    world.sh("echo last > file");
    let last = snapshot(world, &["--workspace-only"]);
    world.sh("echo unsaved > file");
    lose_workspace(world);
    world.exec(&["--json", "--repair", "safe"], "true").error("workspace_lost");
    let receipt = world.receipt(&[], "ls; cat file /tmp/mark");
    // A folder that the user named is never made again by a call.
    if world.backend == Backend::Ssh {
        return assert_eq!(receipt["error"]["code"], "workspace_lost");
    }
    assert_eq!(
        (&receipt["stdout"]["text"], actions(&receipt)),
        (&json!("file\nlast\nset up\n"), vec!["recreated"])
    );
    assert_has(&receipt["repairs"][0]["cause"], &format!(" s ago, from snapshot {last}"));
    assert_has(&receipt["repairs"][0]["lost"], "changes_since_snapshot");
}

fn owners_and_set_id_bits_are_kept(world: &World) {
    world.up(&["--workdir", "/workspace", "--user", "1000:1000"]);
    let as_root = |script| world.exec(&["-u", "0"], script).ok();
    as_root(
        "echo a > theirs; chown 7:8 theirs; chmod 4640 theirs; mkdir private; chmod 700 private; ln -s x link; chown -h 9 link",
    );
    world.sh("mkdir shared; chmod 2775 shared");
    let look = || as_root("stat -c '%n %a %u %g' . *");
    let (before, taken) = (look(), snapshot(world, &["--workspace-only"]));
    assert_has(&before, "shared 2775 1000 1000");
    as_root("rm -r *");
    call(world, "restore", &[&taken]);
    assert_eq!(look(), before);
}

fn an_id_makes_one_snapshot_and_one_restore(world: &World) {
    world.up(&[]);
    world.sh("echo 1 > file");
    let callers: Vec<_> = (0..4).map(|_| world.spawn(&["snapshot", BOX, "--id", "s", "--json"])).collect();
    let results: Vec<_> = callers.into_iter().map(|caller| caller.finish().json()).collect();
    assert_eq!(results.iter().filter(|it| it["replayed"] == false).count(), 1, "{results:?}");
    assert!(results.iter().all(|it| it["id"] == results[0]["id"]) && all_snapshots(world).len() == 1);
    world.call("snapshot", &["--id", "s", "--as", "other"], "").error("id_conflict");
    world.exec(&["--json", "--id", "s"], "true").error("id_conflict");
    world.sh("echo 2 > file");
    let restore = || call(world, "restore", &[results[0]["id"].as_str().unwrap(), "--id", "r"]);
    let first = restore();
    world.sh("echo 3 > file");
    let repeat = restore();
    assert_eq!(
        (&repeat["replayed"], &repeat["previous"], &repeat["changed"]),
        (&json!(true), &first["previous"], &first["changed"])
    );
    assert_eq!(world.sh("cat file"), "3");
    let log = world.cli(&["log", BOX]).ok();
    assert_eq!(
        (log.matches("% snapshot\n").count(), log.matches("% restore snap-").count()),
        (1, 1),
        "{log}"
    );
}

fn what_its_owner_may_not_read_is_kept(world: &World) {
    world.up(&[]);
    world.sh("mkdir shut; echo in > shut/file; chmod 0 shut/file shut");
    let taken = snapshot(world, &[]);
    let open = "stat -c %a shut; chmod 700 shut; stat -c %a shut/file; chmod 600 shut/file; cat shut/file; rm -r shut";
    assert_eq!(world.sh(open), "0\n0\nin");
    call(world, "restore", &[&taken]);
    assert_eq!(world.sh(open), "0\n0\nin");
}

fn a_sparse_file_costs_only_its_data(world: &World) {
    world.up(&[]);
    world.sh("truncate -s 10G disk; echo data | dd of=disk bs=1M seek=5000 conv=notrunc 2>/dev/null");
    let taken = call(world, "snapshot", &[]);
    assert!(taken["bytes"] == 10_u64 << 30 && stored_bytes(world) < 4 << 20, "{taken}");
    world.sh("rm disk");
    world.call("diff", &["--stat"], "").ok();
    assert_has(world.cli(&["diff", BOX]).stderr, "over 32 MiB in disk");
    call(world, "restore", &[taken["id"].as_str().unwrap()]);
    let look = "stat -c %s disk; test $(stat -c %b disk) -lt 2000; dd if=disk bs=1M skip=5000 count=1 2>/dev/null | head -c 4";
    assert_eq!(world.sh(&format!("set -e; {look}")), "10737418240\ndata");
}

fn other_mounts_are_left_alone(world: &World) {
    let data = world.path("data");
    std::fs::create_dir(&data).unwrap();
    let owner = std::os::unix::fs::MetadataExt::uid(&world.path("").metadata().unwrap());
    std::os::unix::fs::chown(&data, Some(owner), Some(owner)).unwrap();
    world.up(&["-v", &format!("{}:/workspace/in/my data", data.display())]);
    let taken = call(world, "snapshot", &[]);
    assert_eq!(taken["left_out"], json!(["/workspace/in/my data"]));
    world.sh("echo mine > 'in/my data/file'; echo new > in/new");
    assert_eq!(changes(&call(world, "restore", &[taken["id"].as_str().unwrap()])["changed"]), ["d in/new"]);
    assert_eq!(world.sh("ls in; cat 'in/my data/file'"), "my data\nmine");
}

fn a_link_leads_no_restore_elsewhere(world: &World) {
    world.up(&[]);
    world.sh("mkdir folder; echo saved > folder/file; echo saved > file");
    let taken = snapshot(world, &["--workspace-only"]);
    world.sh("rm -r folder file; echo outside > /tmp/file; ln -s /tmp folder; ln /tmp/file file || ln -s /tmp/file file");
    call(world, "restore", &[&taken]);
    assert_eq!(world.sh("cat folder/file file /tmp/file"), "saved\nsaved\noutside");
}

fn bad_names_are_refused(world: &World) {
    world.up(&[]);
    assert_has(&world.call("diff", &[], "").error("snapshot_not_found")["hint"], "--track");
    assert_has(&world.call("undo", &[], "").error("snapshot_not_found")["message"], "does not track");
    world.call("apply", &[], "").error("invalid_argument");
    for label in ["", "a/b", "a b", "snap-0123456789ab"] {
        world.call("snapshot", &["--as", label], "").error("invalid_argument");
    }
    snapshot(world, &["--as", "base"]);
    let error = world.call("restore", &["bsae"], "").error("snapshot_not_found");
    assert_eq!((&error["hint"], &error["ran"]), (&json!("Did you mean \"base\"?"), &json!("no")));
    world.cli(&["up", "other", "--json", "--snapshot", "nothing"]).error("snapshot_not_found");
    world.cli(&["snapshots", "--json", "--rm", "nothing"]).error("snapshot_not_found");
    world.call("fork", &[BOX], "").error("spec_conflict");
    assert_eq!(all_snapshots(world).len(), 1);
}
