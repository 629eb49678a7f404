//! A tar archive in pieces, which share their content with the caller.
//!
//! A copy of the guest's program would be megabytes, which the allocator keeps for each thread that made a repair.

use bytes::Bytes;

const BLOCK: usize = 512;
static ZEROS: [u8; 2 * BLOCK] = [0; 2 * BLOCK];

/// Of root's files, each with its path and mode; an entry with no content is a folder.
pub fn pieces(entries: impl Iterator<Item = (String, u32, Option<Bytes>)>) -> std::io::Result<Vec<Bytes>> {
    let mut pieces = Vec::new();
    for (path, mode, content) in entries {
        let mut header = tar::Header::new_ustar();
        header.set_entry_type(if content.is_some() {
            tar::EntryType::Regular
        } else {
            tar::EntryType::Directory
        });
        let content = content.unwrap_or_default();
        header.set_path(path)?;
        header.set_size(content.len() as u64);
        header.set_mode(mode);
        header.set_uid(0);
        header.set_gid(0);
        header.set_cksum();
        let padding = &ZEROS[..content.len().next_multiple_of(BLOCK) - content.len()];
        pieces.extend([Bytes::copy_from_slice(header.as_bytes()), content, Bytes::from_static(padding)]);
    }
    pieces.push(Bytes::from_static(&ZEROS));
    pieces.retain(|piece| !piece.is_empty());
    Ok(pieces)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pieces_are_an_archive_and_no_content_is_copied() {
        let [whole, ragged] = [BLOCK, 700].map(|length| Bytes::from(vec![b'x'; length]));
        let entries = [("a/", None), ("a/whole", Some(whole)), ("a/ragged", Some(ragged.clone()))];
        let pieces =
            pieces(entries.into_iter().map(|(path, content)| (path.into(), 0o700, content))).unwrap();
        assert!(pieces.iter().any(|piece| piece.as_ptr() == ragged.as_ptr()));
        let joined = pieces.concat();
        let read = |entry: std::io::Result<tar::Entry<_>>| {
            let entry = entry.unwrap();
            (entry.path().unwrap().display().to_string(), std::io::read_to_string(entry).unwrap())
        };
        let found: Vec<_> = tar::Archive::new(&joined[..]).entries().unwrap().map(read).collect();
        let expected = [("a/", 0), ("a/whole", BLOCK), ("a/ragged", 700)];
        assert_eq!(found, expected.map(|(path, length)| (path.to_owned(), "x".repeat(length))));
    }
}
