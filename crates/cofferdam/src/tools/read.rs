use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio_util::io::InspectWriter;

use super::Told;
use super::arguments::Scope;
use super::catalog::Arguments;
use crate::error::Result;
use crate::{Done, Files, Part};

/// Lines further down can only be asked for whole, so this bounds what is carried and dropped.
const MAX_CARRIED: u64 = 256 << 20;

/// Read a text file, or some of its lines.
#[derive(Deserialize, JsonSchema)]
pub struct ReadFile {
    /// The file; relative to the workspace.
    #[schemars(extend("x-kind" = "path"))]
    path: String,
    /// The first line to read, counted from 1.
    offset: Option<u64>,
    /// How many lines to read.
    limit: Option<u64>,
    /// Bytes to return at most. Default 32768.
    #[schemars(range(max = 16 << 20), extend("x-kind" = "bytes"))]
    max_output: Option<u64>,
    /// Read as this user.
    user: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Read")]
pub struct Content {
    /// What was read, with U+FFFD for what is not UTF-8.
    pub content: String,
    /// Whether some of it is not UTF-8.
    lossy: bool,
    /// The size of the whole file.
    size: u64,
    /// The number of the first line.
    offset: u64,
    /// Whether the file goes on.
    truncated: bool,
    /// The line from which to read on, unless the last one was cut.
    next_offset: Option<u64>,
}

impl Arguments for ReadFile {
    type Result = Done<Content>;

    async fn run(self, scope: &Scope<'_>) -> Result<Told<Self::Result>> {
        let (files, first) = (scope.files(self.user, None)?, self.offset.unwrap_or(1).max(1));
        let (limit, room) =
            (self.limit.filter(|limit| *limit > 0), self.max_output.filter(|bytes| *bytes > 0));
        let reading = read(&files, &self.path, first, limit, scope.max_output(room)?);
        Ok(scope.call.unless_cancelled(reading).await?.tell(|content| content.describe(true)))
    }
}

pub async fn read(
    files: &Files,
    path: &str,
    first: u64,
    limit: Option<u64>,
    room: u64,
) -> Result<Done<Content>> {
    // One line and one byte more than is shown tell whether the file goes on.
    let part = match first {
        1 => Part::bytes(..=room),
        _ => Part::lines(first..=first + limit.unwrap_or(room).min(room)).max_bytes(MAX_CARRIED),
    };
    let mut head = Vec::<u8>::new();
    let keep = |bytes: &[u8]| head.extend(&bytes[..bytes.len().min(room as usize + 1 - head.len())]);
    let done = files.read_into(path, part, InspectWriter::new(tokio::io::sink(), keep)).await?;
    let (mut end, mut lines) = (0, 0);
    for line in head.split_inclusive(|byte| *byte == b'\n') {
        if end + line.len() > room as usize || Some(lines) == limit {
            break;
        }
        (end, lines) = (end + line.len(), lines + 1);
    }
    let truncated = end < head.len();
    if lines == 0 && truncated {
        let is_inside_character = |at: &usize| head[*at] & 0xc0 == 0x80;
        end = (0..=room as usize).rev().take(4).find(|at| !is_inside_character(at)).unwrap_or(room as usize);
    }
    let content = String::from_utf8_lossy(&head[..end]);
    let (lossy, next_offset) =
        (content.as_bytes() != &head[..end], (truncated && lines > 0).then_some(first + lines));
    Ok(done.map(|size| Content {
        content: content.into(),
        lossy,
        size,
        offset: first,
        truncated,
        next_offset,
    }))
}

impl Content {
    pub fn describe(&self, takes_offset: bool) -> String {
        let Self { content, size, offset, .. } = self;
        let note = match self.next_offset {
            _ if content.contains('\0') => {
                return format!("[A binary file of {size} bytes. Look into it with a command such as od.]");
            }
            _ if *size == 0 && content.is_empty() => "The file is empty.".into(),
            _ if content.is_empty() && !self.truncated => format!("The file ends before line {offset}."),
            Some(next) if takes_offset => {
                format!(
                    "Lines {offset} to {} of a file of {size} bytes. Read on with offset {next}.",
                    next - 1
                )
            }
            Some(next) => {
                format!("The file has {size} bytes. Read on with a command such as tail -n +{next}.")
            }
            None if self.truncated => {
                format!(
                    "Line {offset} is cut. The file has {size} bytes; read on with a command such as tail -c."
                )
            }
            None if self.lossy => "Some bytes are not UTF-8, and are shown as \u{fffd}.".into(),
            None => return content.clone(),
        };
        let separator = if content.is_empty() || content.ends_with('\n') { "" } else { "\n" };
        format!("{content}{separator}[{note}]")
    }
}
