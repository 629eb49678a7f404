use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use super::Output;
use crate::protocol::{Failure, Range, Reason, Summary};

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
    let (mut file, size) = open_regular(path)?;
    let failed = |error| Failure::file("read", path, error);
    let (start, length) =
        if range.lines { find_lines(&file, range).map_err(failed)? } else { (range.skip, range.take) };
    let (length, max_bytes) = (length.unwrap_or(u64::MAX), max_bytes.unwrap_or(u64::MAX));
    let too_large = || {
        let message = format!(
            "the read of {} ({size} bytes in all) is over the limit of {max_bytes} bytes",
            path.display()
        );
        Failure::new(Reason::LimitExceeded, message).hint("Read a range of it, or raise --max-bytes.")
    };
    if size.saturating_sub(start).min(length) > max_bytes {
        return Err(too_large());
    }
    // Files in /proc claim to be empty, and any file may grow, so the size is no limit on what is read.
    let past_the_end = file.seek(SeekFrom::Start(start)).is_err() && start > 0;
    let bytes =
        output.send_content((&file).take(if past_the_end { 0 } else { length.min(max_bytes) }), path)?;
    if bytes == max_bytes && length > max_bytes && file.read(&mut [0]).map_err(failed)? > 0 {
        return Err(too_large());
    }
    Ok(Summary { bytes, size_before: Some(size), ..Summary::default() })
}

/// The offset and the length of a range of lines.
fn find_lines(file: &File, range: Range) -> io::Result<(u64, Option<u64>)> {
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
