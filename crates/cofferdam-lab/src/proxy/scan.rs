//! Searching what clients send.

const REQUEST_LINE_END: &[u8] = b" HTTP/1.1\r\n";
/// The most of a request line's end that one chunk can hold without holding it all.
const OVERLAP: usize = REQUEST_LINE_END.len() - 1;

/// Counts request lines in a stream, wherever it is split into chunks.
#[derive(Default)]
pub(super) struct RequestCounter {
    tail: Vec<u8>,
}

impl RequestCounter {
    pub fn count(&mut self, chunk: &[u8]) -> u64 {
        let seam = [&self.tail, &chunk[..chunk.len().min(OVERLAP)]].concat();
        let latest = if chunk.len() < OVERLAP { &seam } else { chunk };
        self.tail = latest[latest.len().saturating_sub(OVERLAP)..].to_vec();
        line_ends(&seam) + line_ends(chunk)
    }
}

fn line_ends(mut bytes: &[u8]) -> u64 {
    let mut count = 0;
    while let Some(start) = find(bytes, REQUEST_LINE_END) {
        bytes = &bytes[start + REQUEST_LINE_END.len()..];
        count += 1;
    }
    count
}

/// Uses the C library because tests are built unoptimised, and gigabytes pass through here.
pub(super) fn find(haystack: &[u8], needle: &[u8]) -> Option<usize> {
    // SAFETY: each pointer and length describe a live slice, which memmem only reads.
    let found = unsafe {
        libc::memmem(haystack.as_ptr().cast(), haystack.len(), needle.as_ptr().cast(), needle.len())
    };
    (!found.is_null()).then(|| found.addr() - haystack.as_ptr().addr())
}
