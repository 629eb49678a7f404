//! A large file and a large tree, up and down, with `cofferdam cp` and `docker cp`.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use cofferdam_lab::memory_kib;

use crate::rig::{Link, Rig, Subject, succeed};
use crate::table::{Row, megabytes, milliseconds};
use crate::timing::{median, medians, time};

const ROUNDS: usize = 7;
const LARGE: usize = 256 << 20;
const FOLDERS: usize = 100;
const FILES_PER_FOLDER: usize = 100;
const INSIDE: &str = "/workspace/copy";

pub fn compare(rig: &Rig, direct: &Subject, relay: &Subject) -> Vec<Row> {
    // A volume, as a sandbox's workspace is, so that both write to the same file system.
    let peer = ["run", "--detach", "--network=none", "--volume=/workspace", rig.image(), "sleep", "86400"];
    let container = rig.docker().cli(&peer);
    let copiers = [Copier::Ours(direct), Copier::Ours(relay), Copier::Docker(&container)];
    let (file, tree) = (rig.scratch(), rig.scratch());

    fs::write(&file, noise(LARGE)).expect("write a large file");
    let mut rows = race(rig, copiers, &file, "256 MiB");
    rows.extend(bounds(rig, &container, &file));
    rows.extend(memory(rig, direct, Link::Direct, &file));
    rows.extend(memory(rig, relay, Link::Relay, &file));
    remove(&file);

    for folder in (0..FOLDERS).map(|number| tree.join(number.to_string())) {
        fs::create_dir_all(&folder).expect("make a folder");
        for number in 0..FILES_PER_FOLDER {
            fs::write(folder.join(number.to_string()), noise(1024)).expect("write a small file");
        }
    }
    rows.extend(race(rig, copiers, &tree, "10,000 files of 1 KiB"));
    rows
}

#[derive(Clone, Copy)]
enum Copier<'a> {
    Ours(&'a Subject<'a>),
    Docker(&'a str),
}

impl Copier<'_> {
    /// The command without its paths, and how it names the copy inside.
    fn cp(self, rig: &Rig) -> (Command, String) {
        let (mut command, name) = match self {
            Self::Ours(subject) => (subject.cofferdam(), subject.sandbox.name()),
            Self::Docker(container) => (rig.docker().command(), container),
        };
        command.arg("cp");
        (command, format!("{name}:{INSIDE}"))
    }

    fn up(self, rig: &Rig, source: &Path) -> Command {
        let (mut command, inside) = self.cp(rig);
        command.arg(source).arg(inside);
        command
    }

    fn down(self, rig: &Rig, destination: &Path) -> Command {
        let (mut command, inside) = self.cp(rig);
        command.arg(inside).arg(destination);
        command
    }

    fn clear(self, rig: &Rig) {
        match self {
            Self::Ours(subject) => drop(subject.exec(cofferdam::Command::argv(["rm", "-rf", INSIDE]))),
            Self::Docker(container) => drop(rig.docker().cli(&["exec", container, "rm", "-rf", INSIDE])),
        }
    }
}

/// Every copy goes to a path where nothing is.
fn race(rig: &Rig, copiers: [Copier; 3], source: &Path, what: &str) -> Vec<Row> {
    let up = |copier: Copier| {
        copier.clear(rig);
        time(|| succeed(&mut copier.up(rig, source)))
    };
    let down = |copier: Copier| {
        let destination = rig.scratch();
        let taken = time(|| succeed(&mut copier.down(rig, &destination)));
        assert_eq!(size(&destination), size(source));
        remove(&destination);
        taken
    };
    let rows = |way, copy: &dyn Fn(Copier) -> Duration| {
        // Copies are too slow for a round of warming up. The median drops a cold one.
        let rounds: [_; ROUNDS] = std::array::from_fn(|_| copiers.map(copy));
        let [direct, relay, docker] =
            [0, 1, 2].map(|copier| median(rounds.iter().map(|round| round[copier])));
        [(Link::Direct, direct), (Link::Relay, relay)].map(|(link, ours)| {
            Row::timed(format!("`cofferdam cp`, {what} {way}, {}", link.name()), ours, "`docker cp`", docker)
        })
    };
    rows("up", &up).into_iter().chain(rows("down", &down)).collect()
}

/// What no copy can beat: the disk, and for the relay the engine's exec stream.
fn bounds(rig: &Rig, container: &str, source: &Path) -> [Row; 3] {
    let on_disk = || {
        let copy = rig.scratch();
        let taken =
            time(|| fs::copy(source, &copy).and_then(|_| fs::File::open(&copy)?.sync_all()).expect("a copy"));
        remove(&copy);
        taken
    };
    let streamed = |script: &str, input: &Path| {
        let mut exec = rig.docker().command();
        exec.args(["exec", "-i", container, "sh", "-c", script]).stdout(Stdio::null());
        exec.stdin(fs::File::open(input).expect("open the input"));
        time(|| assert!(exec.status().is_ok_and(|status| status.success())))
    };
    let [on_disk, up, down] = medians(
        ROUNDS,
        [&on_disk, &|| streamed("cat >/dev/null", source), &|| {
            streamed(&format!("cat {INSIDE}"), "/dev/null".as_ref())
        }],
    );
    [
        ("copied and synced on the host", on_disk),
        ("into `docker exec`, and thrown away", up),
        ("out of `docker exec`, and thrown away", down),
    ]
    .map(|(way, taken)| Row::alone(format!("Without Cofferdam: 256 MiB {way}"), milliseconds(taken)))
}

/// In copies of their own, since watching takes time.
fn memory(rig: &Rig, subject: &Subject, link: Link, source: &Path) -> [Row; 2] {
    let (copier, destination) = (Copier::Ours(subject), rig.scratch());
    copier.clear(rig);
    let [up, down] =
        [copier.up(rig, source), copier.down(rig, &destination)].map(|copy| peaks(subject, copy));
    remove(&destination);
    let work = |side| format!("Peak RSS in 256 MiB up or down, {side}, {}", link.name());
    [
        Row::alone(work("`cofferdam cp`"), megabytes(up.0.max(down.0))),
        Row::alone(work("summed over the guest's processes"), megabytes(up.1.max(down.1))),
    ]
}

/// The host's and the guest's bytes. The kernel keeps each process's peak, so the last look at it is enough.
pub fn peaks(subject: &Subject, mut copy: Command) -> (u64, u64) {
    let mut child = copy.stdin(Stdio::null()).stdout(Stdio::null()).spawn().expect("start cofferdam");
    let (mut host, mut guest) = (0, HashMap::new());
    while child.try_wait().expect("look at cofferdam").is_none() {
        host = memory_kib(child.id(), "VmHWM").unwrap_or(host);
        for pid in subject.processes().all().iter().map(|process| process.pid()) {
            guest.extend(memory_kib(pid, "VmHWM").map(|peak| (pid, peak)));
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    assert!(child.wait().expect("wait for cofferdam").success());
    assert!(host > 0 && !guest.is_empty(), "the processes were not found");
    (host * 1024, guest.values().sum::<u64>() * 1024)
}

pub fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::fill(&mut bytes);
    bytes
}

pub fn size(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| size(&entry.expect("list a copy").path())).sum(),
        Err(_) => path.metadata().expect("look at a copy").len(),
    }
}

fn remove(path: &Path) {
    fs::remove_file(path).or_else(|_| fs::remove_dir_all(path)).expect("remove a copy");
}
