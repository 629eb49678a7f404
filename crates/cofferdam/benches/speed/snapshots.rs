//! Snapshots, tracking and forks of a project's tree, beside git and `docker commit`.

use std::cell::Cell;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use cofferdam::{Home, Spec};

use crate::copies::{noise, peaks, size};
use crate::rig::{Link, Rig, Subject, succeed};
use crate::table::{Row, megabytes};
use crate::timing::{medians, time};

const ROUNDS: usize = 7;
const FORKS: usize = 8;
const FILES_PER_FOLDER: usize = 100;
const FILE_SIZE: usize = 20_000;

pub fn run(rig: &Rig) -> Vec<Row> {
    [(100, "10,000 files, 200 MB"), (1_000, "100,000 files, 2 GB")]
        .into_iter()
        .flat_map(|(folders, what)| measure(rig, folders, what))
        .collect()
}

fn measure(rig: &Rig, folders: usize, what: &str) -> Vec<Row> {
    let tree = rig.scratch();
    for folder in (0..folders).map(|number| tree.join(number.to_string())) {
        fs::create_dir_all(&folder).expect("make a folder");
        for number in 0..FILES_PER_FOLDER {
            fs::write(folder.join(number.to_string()), noise(FILE_SIZE)).expect("write a file");
        }
    }
    let subject = rig.subject(Link::Direct);
    let name = subject.sandbox.name();
    succeed(subject.cofferdam().arg("cp").arg(tree.join(".")).arg(format!("{name}:/workspace")));
    let (host, guest) = peaks(&subject, subject.cli("snapshot", &["--workspace-only"]));

    let mut rows = forks(rig, &subject, &tree);
    rows.extend(beside_git(rig, &subject, &tree));
    rows.push(Row::alone("Peak RSS in the first snapshot, `cofferdam`", megabytes(host)));
    rows.push(Row::alone("The same, summed over the guest's processes", megabytes(guest)));
    fs::remove_dir_all(&tree).expect("remove the tree");
    rows.into_iter().map(|row| Row { work: format!("{} ({what})", row.work), ..row }).collect()
}

/// Git runs on the host, so it pays for no way into a sandbox.
fn beside_git(rig: &Rig, subject: &Subject, tree: &Path) -> Vec<Row> {
    let git = |arguments: &[&str]| {
        let settings = ["user.name=bench", "user.email=bench@localhost", "gc.auto=0", "core.compression=0"];
        let mut git = Command::new("git");
        git.env("GIT_CONFIG_GLOBAL", "/dev/null").current_dir(tree);
        succeed(git.args(settings.iter().flat_map(|setting| ["-c", setting])).args(arguments));
    };
    let commit = || {
        git(&["add", "-A"]);
        git(&["commit", "-m", "edit"]);
    };
    git(&["init", "--initial-branch=main"]);
    commit();
    let edit = || drop(subject.exec(cofferdam::Command::script("echo edit >> 0/0")));
    let label = Cell::new(String::new());
    let [snapshot, restore, committed] = medians(
        ROUNDS,
        [
            &|| {
                edit();
                let mut take = subject.cli("snapshot", &["--workspace-only"]);
                time(|| label.set(printed(&mut take)))
            },
            &|| {
                edit();
                let mut restore = subject.cli("restore", &[&label.take()]);
                time(|| succeed(restore.stderr(Stdio::null())))
            },
            &|| {
                fs::write(tree.join("0/0"), noise(FILE_SIZE)).expect("edit a file");
                time(commit)
            },
        ],
    );

    let last = printed(&mut subject.cli("snapshot", &["--workspace-only"]));
    let tracked = rig.subject_of(Link::Direct, |up| {
        up.args(["--track", "--snapshot", &last]).env("DOCKER_HOST", rig.docker().host())
    });
    let nothing = |subject: &Subject| time(|| succeed(&mut subject.cli("exec", &["--", "true"])));
    let status = || time(|| git(&["status"]));
    let [with, without, status] = medians(ROUNDS * 3, [&|| nothing(&tracked), &|| nothing(subject), &status]);
    let peer = "`git add -A && git commit`";
    vec![
        Row::timed("`snapshot --workspace-only` after one edit", snapshot, peer, committed),
        Row::timed("Its `restore` after one edit", restore, peer, committed),
        Row::timed(
            "What `--track` adds to `exec true`",
            with.saturating_sub(without),
            "`git status`",
            status,
        ),
    ]
}

/// From a sandbox that is set up to eight first results. The peer's tree is in its container's own layer.
fn forks(rig: &Rig, subject: &Subject, tree: &Path) -> Vec<Row> {
    let (docker, store) = (rig.docker(), rig.home().join("snapshots"));
    let (stored, home) = (size(&store), Home::open_at(rig.home()).expect("open the home"));
    subject.exec(cofferdam::Command::script("echo edit >> 0/0"));
    let mut made = Vec::new();
    let ours = time(|| {
        let snapshot = printed(&mut subject.cli("snapshot", &[]));
        made = rig.block_on(futures_util::future::join_all((0..FORKS).map(|_| async {
            let fork = home.create(Spec::snapshot(&snapshot)).await.expect("make a fork");
            let receipt = fork.exec(cofferdam::Command::argv(["cat", "0/0"])).await.expect("a receipt");
            assert!(receipt.success(), "{receipt:?}");
            fork
        })));
    });
    let grown = size(&store).saturating_sub(stored);
    made.iter().for_each(|fork| rig.block_on(fork.remove()).expect("remove a fork"));

    let container = rig.peer_container();
    docker.cli(&["cp", &tree.display().to_string(), &format!("{container}:/project")]);
    let theirs: Duration = time(|| {
        docker.cli(&["commit", &container, "localhost/committed"]);
        let run = ["run", "--rm", "--network=none", "localhost/committed", "cat", "/project/0/0"];
        let start = |_| docker.command().args(run).stdout(Stdio::null()).spawn().expect("start docker");
        for mut child in Vec::from_iter((0..FORKS).map(start)) {
            assert!(child.wait().expect("wait for docker").success());
        }
    });
    docker.cli(&["rm", "--force", &container]);
    docker.cli(&["rmi", "localhost/committed"]);
    vec![
        Row::timed(
            "A snapshot, and eight forks to their first results",
            ours,
            "`docker commit` and `run`",
            theirs,
        ),
        Row::alone("What those add to the snapshot store", megabytes(grown)),
    ]
}

fn printed(command: &mut Command) -> String {
    let output = command.output().expect("start cofferdam");
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}
