use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use super::call::Output;
use cofferdam_protocol::{Failure, Range, Reason, Summary, hints};

/// The largest file that is held in memory, to be edited or decoded.
const MAX_LOADED: u64 = 64 << 20;
/// The lines of a larger file are not counted.
const MAX_COUNTED: u64 = 256 << 20;

pub trait Content: Read + Seek {}

impl<T: Read + Seek> Content for T {}

pub fn load(path: &Path) -> Result<Vec<u8>, Failure> {
    let (file, size) = open_regular(path)?;
    let mut content = Vec::new();
    if size <= MAX_LOADED {
        content.reserve_exact(size as usize + 1);
        file.take(MAX_LOADED + 1)
            .read_to_end(&mut content)
            .map_err(|error| Failure::file("read", path, error))?;
    }
    if size.max(content.len() as u64) > MAX_LOADED {
        let message = format!("{} is larger than the 64 MiB that can be edited or decoded", path.display());
        return Err(Failure::new(Reason::LimitExceeded, message).hint("Use a command such as sed or iconv."));
    }
    Ok(content)
}

/// The file's text, positioned after its BOM. Only a BOM makes it anything but UTF-8.
pub fn as_text(mut file: File, path: &Path) -> Result<Box<dyn Content>, Failure> {
    let mut start = [0; 3];
    let length = file.read_at(&mut start, 0).unwrap_or(0);
    match encoding_rs::Encoding::for_bom(&start[..length]) {
        None => {}
        Some((encoding, bom)) if encoding == encoding_rs::UTF_8 => {
            file.seek(SeekFrom::Start(bom as u64)).map_err(|error| Failure::file("read", path, error))?;
        }
        Some((encoding, _)) => {
            return Ok(Box::new(Cursor::new(encoding.decode(&load(path)?).0.into_owned())));
        }
    }
    Ok(Box::new(file))
}

/// Gives the file and its size. Anything but a regular file is refused unopened, since opening a device
/// can act on it.
pub fn open_regular(path: &Path) -> Result<(File, u64), Failure> {
    let failed = |error| Failure::file("read", path, error);
    let metadata = path.metadata().map_err(failed)?;
    require_regular(path, &metadata)?;
    let file = File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY)
        .open(path)
        .map_err(failed)?;
    Ok((file, metadata.len()))
}

pub fn require_regular(path: &Path, metadata: &std::fs::Metadata) -> Result<(), Failure> {
    match metadata.file_type() {
        kind if kind.is_file() => Ok(()),
        kind if kind.is_dir() => Err(Failure::file("use", path, rustix::io::Errno::ISDIR)),
        _ => Err(Failure::not_regular(path)),
    }
}

pub fn read(
    path: &Path,
    range: Range,
    max_bytes: Option<u64>,
    output: &mut Output,
) -> Result<Summary, Failure> {
    let (file, size) = open_regular(path)?;
    let failed = |error| Failure::file("read", path, error);
    let of_text = range.of_text == Some(true);
    let mut file = if of_text || range.lines { as_text(file, path)? } else { Box::new(file) };
    let origin = file.stream_position().unwrap_or(0);
    let line = (of_text && size <= MAX_COUNTED)
        .then(|| count_lines(&mut file, origin))
        .transpose()
        .map_err(failed)?;
    let (start, length) =
        if range.lines { find_lines(&mut file, range).map_err(failed)? } else { (range.skip, range.take) };
    // A plain read of the first lines keeps their BOM.
    let (start, length) = match start {
        0 if !of_text => (0, length.map(|length| length.saturating_add(origin))),
        _ => (start.saturating_add(origin), length),
    };
    let (length, max_bytes) = (length.unwrap_or(u64::MAX), max_bytes.unwrap_or(u64::MAX));
    let too_large = || {
        let message = format!(
            "the read of {} ({size} bytes in all) is over the limit of {max_bytes} bytes",
            path.display()
        );
        Failure::new(Reason::LimitExceeded, message).hint(hints::READ_RANGE)
    };
    if size.saturating_sub(start).min(length) > max_bytes {
        return Err(too_large());
    }
    // Files in /proc claim to be empty, and any file may grow, so the size is no limit on what is read.
    let past_the_end = file.seek(SeekFrom::Start(start)).is_err() && start > 0;
    let bytes =
        output.send_content((&mut file).take(if past_the_end { 0 } else { length.min(max_bytes) }), path)?;
    if bytes == max_bytes && length > max_bytes && file.read(&mut [0]).map_err(failed)? > 0 {
        return Err(too_large());
    }
    Ok(Summary { bytes, size_before: Some(size), line, ..Summary::default() })
}

/// Leaves the file at `origin` again.
fn count_lines(file: &mut impl Content, origin: u64) -> io::Result<u64> {
    let mut reader = BufReader::with_capacity(64 << 10, file.take(4 * MAX_COUNTED));
    let mut lines = 0;
    while reader.skip_until(b'\n')? > 0 {
        lines += 1;
    }
    file.seek(SeekFrom::Start(origin)).map(|_| lines)
}

/// The offset and the length of a range of lines.
fn find_lines(file: impl Read, range: Range) -> io::Result<(u64, Option<u64>)> {
    let mut reader = BufReader::with_capacity(64 << 10, file);
    let mut pass = |lines: u64| -> io::Result<u64> {
        let mut bytes = 0;
        for _ in 0..lines {
            match reader.skip_until(b'\n')? {
                0 => break,
                count => bytes += count as u64,
            }
        }
        Ok(bytes)
    };
    Ok((pass(range.skip)?, range.take.map(pass).transpose()?))
}
