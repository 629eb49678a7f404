//! Results that nobody has collected outlive a stop in good order, as a file that the next server reads.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::path::Path;

use minicbor::{Decode, Encode};

use super::table::JobTable;
use crate::jobs::{Job, Phase};
use cofferdam_protocol::{Decoder, Ending, MAX_PAYLOAD, Role, Status, encode};

const FILE: &str = "results";

#[derive(Encode, Decode)]
enum Saved {
    #[n(0)]
    Job {
        #[n(0)]
        id: String,
        #[n(1)]
        ticket: u64,
        #[n(2)]
        ending: Ending,
        #[n(3)]
        new_shell: Option<Status>,
    },
    /// The payload is output of the job before it.
    #[n(1)]
    Output {
        #[n(0)]
        stream: u8,
        #[n(1)]
        offset: u64,
    },
}

pub fn store(jobs: &JobTable, folder: &Path) -> io::Result<()> {
    let waiting = jobs.select(|job| !job.state().collected && matches!(job.state().phase, Phase::Ended(_)));
    if waiting.is_empty() {
        return Ok(());
    }
    let mut file = BufWriter::new(File::create(folder.join(FILE))?);
    // Part of a transfer is of no use.
    for job in
        waiting.iter().filter(|job| job.role != Role::Transfer || job.state().spools[0].len() < 64 << 10)
    {
        let state = job.state();
        let Phase::Ended(ending) = &state.phase else { continue };
        let saved = Saved::Job {
            id: job.id.clone(),
            ticket: job.ticket,
            ending: ending.clone(),
            new_shell: state.new_shell,
        };
        file.write_all(&encode(&saved, &[]))?;
        for (stream, spool) in state.spools.iter().enumerate() {
            for mut range in spool.saved_ranges() {
                while let Some((offset, bytes)) = spool.read(range.start, range.end, MAX_PAYLOAD) {
                    file.write_all(&encode(&Saved::Output { stream: stream as u8, offset }, &bytes))?;
                    range.start = offset + bytes.len() as u64;
                }
            }
        }
    }
    file.flush()
}

/// Reads as much of the file as is whole, and deletes it.
pub fn load(jobs: &JobTable, folder: &Path) {
    let Ok(mut file) = File::open(folder.join(FILE)) else { return };
    let _ = fs::remove_file(folder.join(FILE));
    let (mut decoder, mut loaded) = (Decoder::default(), Vec::new());
    let mut chunk = vec![0; 64 << 10];
    while let Ok(count @ 1..) = file.read(&mut chunk) {
        decoder.buffer().extend_from_slice(&chunk[..count]);
        while let Ok(Some((saved, payload))) = decoder.take() {
            match (saved, loaded.last()) {
                (Saved::Job { id, ticket, ending, new_shell }, _) => {
                    let job = Job::new(&id, ticket, Role::Command, &jobs.usage);
                    job.update(|state| state.new_shell = new_shell);
                    loaded.push((job, ending));
                }
                (Saved::Output { stream, offset }, Some((job, _))) => job.update(|state| {
                    let spool = &mut state.spools[usize::from(stream != 0)];
                    spool.skip_to(offset);
                    spool.append(&payload);
                }),
                (Saved::Output { .. }, None) => {}
            }
        }
    }
    for (job, ending) in loaded {
        if (0..2).all(|stream| job.state().spools[stream].len() >= ending.lengths[stream]) {
            job.update(|state| {
                state.phase = Phase::Ended(Ending { left_running: 0, ..ending });
                state.alive = false;
                state.input.close();
            });
            jobs.insert(job.clone());
            jobs.queue_for_eviction(&job);
        }
    }
}
