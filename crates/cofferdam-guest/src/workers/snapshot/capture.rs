//! Gives the host the files as they were at one moment.
//!
//! Two scans in a row that agree show such a moment, and disturb nothing. Only if they differ are the jobs frozen, and
//! by then the host has most of the content. One scan is enough if no process was there to write.

use std::fs::File;
use std::path::Path;
use std::time::{Duration, Instant};

use cofferdam_protocol::snapshot::{Hash, Index, Message, Owners, Place, Source, Supply, WORKSPACE, scan};
use cofferdam_protocol::transfer::{Receiver, Sender};
use cofferdam_protocol::{Failure, MAX_PAYLOAD, Reason, names};

use super::freeze::{Freezer, others};
use super::mounts;
use crate::system::User;

/// The scans that are made before the jobs are frozen.
const THAWED_SCANS: u32 = 2;
/// After so many, what still changes is written from outside the sandbox, and is taken as it was found.
const CHECKED_SCANS: u32 = 5;
const MAX_SCANS: u32 = 8;

struct Capture<'a> {
    input: &'a mut Receiver<File>,
    output: &'a mut Sender<File>,
    freezer: Freezer,
    spoke: Instant,
    /// The last process id that had been given out when no job had a process.
    alone_since: Option<u32>,
}

pub fn run(
    places: &[Place],
    user: &User,
    folder: &Path,
    holds: bool,
    is_shared: bool,
    input: &mut Receiver<File>,
    output: &mut Sender<File>,
) -> Result<(), Failure> {
    let (last_pid, was_alone) = (last_pid(), others().is_empty());
    let alone_since = last_pid.filter(|_| was_alone && !is_shared);
    let index_path = |name: &str| folder.join(names::PRIVATE).join(format!("index-{name}"));
    let source = |Place { name, path }: &Place| Source {
        name: name.clone(),
        path: path.into(),
        owners: if name == WORKSPACE { Owners::RelativeTo(user.uid, user.gid) } else { Owners::AsTheyAre },
        left_out: mounts::left_out(Path::new(path), folder),
        opens_up: !rustix::process::geteuid().is_root(),
        index: Index::load(&index_path(name)),
    };
    let mut sources: Vec<Source> = places.iter().map(source).collect();
    let mut capture =
        Capture { input, output, freezer: Freezer::default(), spoke: Instant::now(), alone_since };
    capture.until_still(&mut sources, holds && !was_alone)?;
    for source in &sources {
        // A full disk must not cost the snapshot.
        let _ = source.index.save(&index_path(&source.name));
    }
    if !holds {
        capture.freezer = Freezer::default();
    }
    capture.output.say(&Message::Done { was_alone }, &[])?;
    while holds && capture.input.message::<Message>()?.0 == Message::Working {
        capture.freezer.note_progress();
    }
    Ok(())
}

/// In this pid namespace. gVisor gives 0.
fn last_pid() -> Option<u32> {
    let load = std::fs::read_to_string("/proc/loadavg").ok()?;
    load.split_whitespace().last()?.parse().ok().filter(|pid| *pid >= std::process::id())
}

impl Capture<'_> {
    fn until_still(&mut self, sources: &mut [Source], must_freeze: bool) -> Result<(), Failure> {
        let (mut stored, mut stale) = (None, None);
        for scans in 1..=MAX_SCANS {
            let is_frozen = scans > if must_freeze { 1 } else { THAWED_SCANS };
            if is_frozen {
                self.freezer.freeze();
            }
            let tree = scan(sources, &mut || self.tick())?;
            let was_still =
                tree.is_unchanged || (self.alone_since.is_some() && self.alone_since == last_pid());
            if stored != Some(tree.top) {
                let mut supply = tree.supply(sources);
                stored = self.offer(tree.top, &mut supply)?.then_some(tree.top);
                stale = supply.stale;
            }
            if stored.is_some() && (was_still || scans >= CHECKED_SCANS) && (is_frozen || !must_freeze) {
                return Ok(());
            }
            // With the jobs frozen, the index may be what is wrong: a write through a mapping need not show in it.
            if stored.is_none() && is_frozen {
                sources.iter_mut().for_each(|source| source.index.clear());
            }
        }
        let shown = stale.map_or("a file".into(), |path| path.display().to_string());
        Err(Failure::new(Reason::Io, format!("{shown} keeps changing, so no snapshot was taken"))
            .hint("Something outside the sandbox writes it. Stop that for a moment, and try again."))
    }

    /// True if the host now has all of it.
    fn offer(&mut self, top: Hash, supply: &mut Supply) -> Result<bool, Failure> {
        self.output.say(&Message::Offer(top), &[])?;
        loop {
            let wanted = match self.input.message()? {
                (Message::Want, wanted) => wanted,
                (Message::Had { is_whole }, _) => return Ok(is_whole),
                (other, _) => return Err(other.unexpected()),
            };
            for hash in wanted.as_chunks().0 {
                self.tick()?;
                let Some(object) = supply.object(Hash(*hash), &mut || self.tick())? else {
                    self.output.send(&Message::Stale, &[])?;
                    continue;
                };
                let mut rest = &object[..];
                while let Some((part, more)) =
                    rest.split_at_checked(MAX_PAYLOAD).filter(|(_, more)| !more.is_empty())
                {
                    self.output.send(&Message::Part { is_last: false }, part)?;
                    rest = more;
                }
                self.output.send(&Message::Part { is_last: true }, rest)?;
            }
            self.output.say(&Message::End, &[])?;
        }
    }

    fn tick(&mut self) -> Result<(), Failure> {
        if self.spoke.elapsed() < Duration::from_millis(500) {
            return Ok(());
        }
        self.spoke = Instant::now();
        self.freezer.note_progress();
        self.output.say(&Message::Working, &[])
    }
}
