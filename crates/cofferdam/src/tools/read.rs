use cofferdam_api::{Code, Error, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio_util::io::InspectWriter;

use super::arguments::{Arguments, Scope};
use super::image::{self, Picture};
use super::output::{Tell, ToolOutput};
use crate::{Done, Files, Part};

/// Lines further down can only be asked for whole, so this bounds what is carried and dropped.
const MAX_CARRIED: u64 = 256 << 20;

/// Read a text file or some of its lines, each after its number and a tab, which are not in the file. Or see a PNG,
/// JPEG, GIF or WebP image.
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
    /// How many lines the whole file has, unless it is over 256 MiB.
    lines: Option<u64>,
    #[serde(flatten)]
    picture: Option<Picture>,
    #[serde(skip)]
    format: Option<::image::ImageFormat>,
}

impl Arguments for ReadFile {
    type Result = Done<Content>;

    async fn run(self, scope: &Scope<'_>) -> Result<ToolOutput<Self::Result>> {
        let (files, first) = (scope.files(self.user, None).await?, self.offset.unwrap_or(1).max(1));
        let (limit, room) =
            (self.limit.filter(|limit| *limit > 0), self.max_output.filter(|bytes| *bytes > 0));
        let reading = async {
            let done = read(&files, &self.path, first, limit, scope.max_output(room)?).await?;
            with_picture(&files, &self.path, done).await
        };
        Ok(scope.call.unless_cancelled(reading).await?.tell(|content| content.describe(true)))
    }
}

async fn with_picture(files: &Files, path: &str, mut done: Done<Content>) -> Result<Done<Content>> {
    let Some(format) = done.value.format else { return Ok(done) };
    let unfit = |why| {
        let error = Error::new(Code::LimitExceeded, format!("the image {path} {why}"));
        error.with_hint("Make a smaller or a whole one of it with a command.").after(done.repairs.clone())
    };
    if done.value.size > image::MAX_FILE {
        return Err(unfit("is larger than 32 MiB"));
    }
    let mut bytes = Vec::new();
    let fetched = files.read_into(path, Part::whole().max_bytes(image::MAX_FILE), &mut bytes).await?;
    done.value.picture = match tokio::task::spawn_blocking(move || Picture::new(bytes, format)).await {
        Ok(Ok(picture)) => Some(picture),
        Ok(Err(::image::ImageError::Limits(_))) => return Err(unfit("has too many pixels")),
        // It only began like an image.
        _ => return Ok(done),
    };
    (done.value.content, done.value.truncated, done.value.next_offset, done.value.lines) = Default::default();
    done.repairs.extend(fetched.repairs);
    Ok(done)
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
    let streams = crate::Streams::new().stdout(InspectWriter::new(tokio::io::sink(), keep));
    let done = files.stream(cofferdam_api::ReadFile { as_text: true, ..part.of(path) }, streams).await?;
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
    Ok(done.map(|cofferdam_api::FileSize { size, lines }| Content {
        lines,
        picture: None,
        format: image::format_of(&head).filter(|_| first == 1),
        content: content.into(),
        lossy,
        size,
        offset: first,
        truncated,
        next_offset,
    }))
}

impl Content {
    /// PentAGI's tool has no offset, and its prompts expect no numbers.
    pub fn describe(&self, is_paged: bool) -> String {
        let Self { content, size, offset, .. } = self;
        if let Some(picture) = &self.picture {
            return picture.describe();
        }
        if content.contains('\0') {
            let kind = if self.format.is_some() && is_paged { "damaged image" } else { "binary file" };
            return format!("[A {kind} of {size} bytes. Look into it with a command such as od.]");
        }
        let lines = || content.split_inclusive('\n').zip(*offset..);
        let whole = self.lines.map_or_else(|| format!("a file of {size} bytes"), |lines| lines.to_string());
        let range = format!("Lines {offset} to {} of {whole}.", offset + lines().count() as u64 - 1);
        let place = match self.next_offset {
            _ if *size == 0 && content.is_empty() => Some("The file is empty.".into()),
            _ if content.is_empty() && !self.truncated => {
                let total = self.lines.map(|lines| format!(" It has {lines}.")).unwrap_or_default();
                Some(format!("The file ends before line {offset}.{total}"))
            }
            Some(next) if is_paged => Some(format!("{range} Read on with offset {next}.")),
            Some(next) => {
                Some(format!("The file has {size} bytes. Read on with a command such as tail -n +{next}."))
            }
            None if self.truncated => Some(format!(
                "Line {offset} is cut. The file has {size} bytes; read on with a command such as tail -c."
            )),
            None => is_paged.then_some(range),
        };
        let encoding = self.lossy.then(|| "Some bytes are not UTF-8, and are shown as \u{fffd}.".to_owned());
        let shown: String = if is_paged {
            lines().map(|(line, number)| format!("{number}\t{line}")).collect()
        } else {
            content.clone()
        };
        let separator = if shown.is_empty() || shown.ends_with('\n') { "" } else { "\n" };
        match place.into_iter().chain(encoding).collect::<Vec<_>>().join(" ") {
            note if note.is_empty() => shown,
            note => format!("{shown}{separator}[{note}]"),
        }
    }
}
