//! Large output that a key must give again. It is in a file in the sandbox's folder, and goes with that, since
//! writing it to the journal would keep every other call waiting.

use std::fs::File;
use std::io::{Read, Write};
use std::path::PathBuf;

use cofferdam_api::{Error, Output, Result};
use rusqlite::{OptionalExtension, params};
use serde::{Deserialize, Serialize};

use super::entries::for_transcript;
use super::{CallRecord, Conclusion, Journal};
use crate::support::offload;

const MAX_INLINE: usize = 128 << 10;

#[derive(Clone, Serialize, Deserialize)]
pub struct OutputFile {
    /// From the state folder.
    path: PathBuf,
    /// For each stream, how much of the file it is and where bytes are omitted.
    streams: [(u64, Option<u64>); 2],
}

impl Journal {
    /// `None` for a result that is small. Otherwise the file, unless none is needed, and the result without its bulk.
    pub(super) fn set_aside(
        &self,
        sandbox: i64,
        call: &CallRecord,
        conclusion: &Conclusion,
    ) -> Result<Option<(Option<OutputFile>, Conclusion)>> {
        let Conclusion::Ended(ending, outputs) = conclusion else { return Ok(None) };
        if outputs[0].data.len() + outputs[1].data.len() <= MAX_INLINE {
            return Ok(None);
        }
        let query = "SELECT record ->> 'id' FROM sandboxes WHERE key = ?1 AND life = 'live' AND NOT EXISTS
            (SELECT 1 FROM entries WHERE sandbox = ?1 AND call = ?2 AND kind = 'result' AND NOT lost)";
        let id: Option<String> = self.read(|connection| {
            connection.query_row(query, params![sandbox, call.id()], |row| row.get(0)).optional()
        })?;
        let file = id.map(|id| OutputFile {
            path: format!("sandboxes/{id}/output-{}", cofferdam_api::text::random_id()).into(),
            streams: outputs.each_ref().map(|output| (output.data.len() as u64, output.omitted_at)),
        });
        if let Some(path) = file.as_ref().map(|file| self.path.with_file_name(&file.path)) {
            let write = || {
                crate::support::folders::make_private(path.parent().unwrap_or(&path))?;
                let mut file = File::create_new(&path)?;
                outputs.iter().try_for_each(|output| file.write_all(&output.data))
            };
            offload::blocking(write).map_err(|error| {
                let _ = std::fs::remove_file(&path);
                Error::state(format_args!("write {}", path.display()), error)
            })?;
        }
        Ok(Some((
            file,
            Conclusion::Ended(ending.clone(), for_transcript(call.called.kind, outputs.each_ref())),
        )))
    }

    /// `None` once the file has gone, with its sandbox or with a loss of power.
    pub(super) fn fetch(&self, whole: &OutputFile, part: &[Output; 2]) -> Option<[Output; 2]> {
        offload::blocking(|| {
            let mut file = File::open(self.path.with_file_name(&whole.path)).ok()?;
            let mut read = |stream: usize| {
                let ((length, omitted_at), bytes) =
                    (whole.streams[stream], part[stream].bytes.max(whole.streams[stream].0));
                let mut data = vec![0; length as usize];
                file.read_exact(&mut data).ok()?;
                Some(Output { data, offset: 0, bytes, omitted: bytes - length, omitted_at })
            };
            Some([read(0)?, read(1)?])
        })
    }
}
