//! Trees as tar, which is how they travel over HTTP.

use std::ffi::OsStr;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::AtomicBool;

use ::tar::{Archive, Builder, EntryType, Header};
use bytes::{Buf, Bytes};

use super::pack::pack;
use super::unpack::{Fault, root_name, unpack};
use super::{MAX_DEPTH, Receiver, Sender, Tally, cut_short, unexpected};
use crate::{Entry, Failure, Kind, MAX_PAYLOAD, Piece, Reason, Summary};

/// A tar states each size first. A file up to this size is read before that, so it may differ from its stat.
const READ_AHEAD: u64 = 1 << 20;
/// The library holds a long name or a PAX header in memory, whatever its size.
const MAX_HEADERS: u64 = 1 << 20;
const BLOCK: u64 = 512;

/// Writes the tree that `pieces` brings. Its root is `name`, or else `.`.
pub fn pieces_to_tar(pieces: impl Read, name: Option<&[u8]>, tar: impl Write) -> Result<Summary, Failure> {
    let (mut receiver, mut tar) = (Receiver::new(pieces), BufWriter::with_capacity(MAX_PAYLOAD, tar));
    // Dropping it would write the end marker, which only a whole tree may have.
    let mut builder = std::mem::ManuallyDrop::new(Builder::new(&mut tar));
    let root = receiver.receive_entry()?.ok_or_else(|| unexpected(Piece::EndOfFolder))?;
    append(&mut builder, &mut receiver, Path::new(OsStr::from_bytes(name.unwrap_or(b"."))), root, 0)?;
    match receiver.receive()?.0 {
        Piece::Done(summary) => {
            builder.finish().and_then(|()| tar.flush()).map(|()| summary).map_err(cut_short)
        }
        other => Err(unexpected(other)),
    }
}

fn append(
    builder: &mut Builder<impl Write>,
    receiver: &mut Receiver<impl Read>,
    path: &Path,
    entry: Entry,
    depth: usize,
) -> Result<(), Failure> {
    let mut header = Header::new_gnu();
    header.set_mode(entry.mode);
    header.set_uid(entry.uid.into());
    header.set_gid(entry.gid.into());
    header.set_mtime(entry.modified.0.max(0) as u64);
    header.set_size(0);
    if let (seconds @ 0.., nanoseconds @ 1..) = entry.modified {
        builder
            .append_pax_extensions([("mtime", format!("{seconds}.{nanoseconds:09}").as_bytes())])
            .map_err(cut_short)?;
    }
    match (entry.kind, &entry.target) {
        (Kind::File, _) => {
            let mut content = Content { receiver, tally: Tally::default(), rest: Bytes::new(), end: None };
            let mut start = Vec::new();
            let read = (&mut content).take(READ_AHEAD + 1).read_to_end(&mut start);
            let size = if content.end.is_some() { start.len() as u64 } else { entry.size };
            header.set_size(size);
            let written = read
                .and_then(|_| {
                    builder.append_data(&mut header, path, Read::chain(&start[..], &mut content).take(size))
                })
                .and_then(|()| io::copy(&mut content, &mut io::sink()));
            content.end.transpose()?;
            written.map_err(cut_short)?;
            // One that has grown is given as it was, as by any tar.
            if content.tally.length < size || size < start.len() as u64 {
                return Err(Failure::new(
                    Reason::Io,
                    format!("{} changed its size while it was copied", path.display()),
                )
                .hint("Copy it once nothing writes to it, or read it by itself."));
            }
            Ok(())
        }
        (Kind::Link, Some(target)) => {
            header.set_entry_type(EntryType::Symlink);
            // The library would tidy a target that fits the header.
            match header.set_link_name_literal(&target[..]) {
                Ok(()) => builder.append_data(&mut header, path, io::empty()),
                Err(_) => builder.append_link(&mut header, path, OsStr::from_bytes(target)),
            }
            .map_err(cut_short)
        }
        (Kind::Folder, _) if depth < MAX_DEPTH => {
            header.set_entry_type(EntryType::Directory);
            builder.append_data(&mut header, path, io::empty()).map_err(cut_short)?;
            while let Some(child) = receiver.receive_entry()? {
                append(builder, receiver, &path.join(OsStr::from_bytes(&child.name)), child, depth + 1)?;
            }
            Ok(())
        }
        _ => Err(unexpected(Piece::EndOfFolder)),
    }
}

/// One file's pieces, as a reader.
struct Content<'a, R> {
    receiver: &'a mut Receiver<R>,
    tally: Tally,
    rest: Bytes,
    end: Option<Result<(), Failure>>,
}

impl<R: Read> Read for Content<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.rest.is_empty() && self.end.is_none() {
            match self
                .receiver
                .receive()
                .and_then(|(piece, data)| Ok((self.tally.check(piece, &data)?, data)))
            {
                Ok((true, data)) => self.rest = data,
                end => self.end = Some(end.map(drop)),
            }
        }
        match self.end {
            Some(Err(_)) => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => (&mut self.rest).reader().read(buffer),
        }
    }
}

fn refused(why: impl Into<String>, hint: &str) -> Failure {
    Failure::new(Reason::InvalidArgument, why).hint(hint)
}

fn not_a_tar(error: io::Error) -> Failure {
    let failure =
        refused("the body is not a whole tar", "Send all of one, uncompressed: gzip and zip are not read.");
    // The library quotes what it took for a header.
    if error.to_string().bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        failure.cause(error)
    } else {
        failure
    }
}

/// Reads no more than it has been allowed.
struct Allowance<'a, R>(R, &'a std::cell::Cell<u64>);

impl<R: Read> Read for Allowance<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        let left = self
            .1
            .get()
            .checked_sub(count as u64)
            .ok_or_else(|| io::Error::other("a header is over 1 MiB"))?;
        self.1.set(left);
        Ok(count)
    }
}

/// Sends a tar's tree. With `name`, it holds that one root; with none, it holds the content of a folder.
///
/// Its entries may come in any order, and folders may be left out. Gives how many devices and FIFOs it left out.
pub fn tar_to_pieces(tar: impl Read, name: Option<&[u8]>, pieces: impl Write) -> Result<u64, Failure> {
    let allowed = MAX_HEADERS.into();
    let mut archive = Archive::new(Allowance(BufReader::with_capacity(MAX_PAYLOAD, tar), &allowed));
    let (mut sender, mut skipped) = (Sender::new(pieces), 0);
    // The folders whose end has not been sent, from the root on.
    let (mut open, mut has_root) = (Vec::<Vec<u8>>::new(), false);
    for member in archive.entries().map_err(not_a_tar)? {
        let mut member = member.map_err(not_a_tar)?;
        allowed.set(member.size().saturating_add(MAX_HEADERS));
        let shown = member.path().map_err(not_a_tar)?.into_owned();
        let kind = match member.header().entry_type() {
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => Kind::File,
            EntryType::Directory => Kind::Folder,
            EntryType::Symlink => Kind::Link,
            EntryType::Link => {
                return Err(refused(
                    format!("{shown:?} is a hard link"),
                    "Make the tar with --hard-dereference.",
                ));
            }
            other => {
                skipped += u64::from(other != EntryType::XGlobalHeader);
                continue;
            }
        };
        let names = shown
            .as_os_str()
            .as_bytes()
            .split(|byte| *byte == b'/')
            .filter(|name| !matches!(*name, b"" | b"."));
        let names: Vec<&[u8]> = name.is_none().then_some(&b"root"[..]).into_iter().chain(names).collect();
        let is_inside = !names.contains(&&b".."[..]) && name.is_none_or(|name| names.first() == Some(&name));
        let is_second_root = has_root && (open.is_empty() || (names.len() == 1 && kind != Kind::Folder));
        let (Some((last, folders)), true, false) = (names.split_last(), is_inside, is_second_root) else {
            return Err(refused(
                format!("{shown:?} is outside the tree"),
                "Make the tar of relative paths, with no `..`.",
            ));
        };
        if folders.len() > MAX_DEPTH {
            return Err(Failure::too_deep());
        }
        if has_root && folders.is_empty() {
            continue;
        }
        let entry = describe(&mut member, last, kind).map_err(not_a_tar)?;
        let shared = open.iter().zip(folders).take_while(|(open, wanted)| open == *wanted).count();
        open.drain(shared..).try_for_each(|_| sender.send(&Piece::EndOfFolder, &[]))?;
        for folder in &folders[shared..] {
            let implied = Entry {
                name: folder.to_vec().into(),
                kind: Kind::Folder,
                mode: 0o755,
                target: None,
                ..entry.clone()
            };
            sender.send(&Piece::Entry(implied), &[])?;
            open.push(folder.to_vec());
        }
        sender.send(&Piece::Entry(entry), &[])?;
        has_root = true;
        match kind {
            Kind::Folder => open.push(last.to_vec()),
            Kind::File => match sender.send_content(Exactly(member.size(), &mut member), &shown) {
                Err(Failure { reason: Some(Reason::Io), cause, .. }) => {
                    return Err(not_a_tar(io::Error::other(cause.unwrap_or_default())));
                }
                sent => drop(sent?),
            },
            _ => {}
        }
        allowed.set(MAX_HEADERS);
    }
    // The library takes the end of input for the end marker, of which it reads the first half.
    allowed.set(u64::MAX);
    if io::copy(&mut archive.into_inner(), &mut io::sink()).map_err(not_a_tar)? < BLOCK || !has_root {
        return Err(refused("the tar is empty, or has been cut short", "Send all of one, uncompressed."));
    }
    open.iter().try_for_each(|_| sender.send(&Piece::EndOfFolder, &[]))?;
    sender.finish(&Piece::Done(Summary { skipped, ..Summary::default() })).map(|()| skipped)
}

/// Fails if it ends with bytes still to come, so that a part never passes for a whole file.
struct Exactly<R>(u64, R);

impl<R: Read> Read for Exactly<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // The pieces then do not depend on how the tar arrived, and a repeat sends the very same bytes.
        let mut count = 0;
        while count < buffer.len()
            && let more @ 1.. = self.1.read(&mut buffer[count..])?
        {
            count += more;
        }
        self.0 = self.0.saturating_sub(count as u64);
        if count == 0 && self.0 > 0 { Err(io::Error::other("the tar has been cut short")) } else { Ok(count) }
    }
}

fn describe(member: &mut ::tar::Entry<impl Read>, name: &[u8], kind: Kind) -> io::Result<Entry> {
    let exact =
        member.pax_extensions()?.into_iter().flatten().flatten().find(|field| field.key() == Ok("mtime"));
    let exact = exact.and_then(|field| {
        let (seconds, fraction) = field.value().ok()?.split_once('.')?;
        Some((seconds.parse().ok()?, format!("{fraction:0<9.9}").parse().ok()?))
    });
    Ok(Entry {
        name: name.to_vec().into(),
        kind,
        size: member.size(),
        mode: member.header().mode()? & 0o7777,
        uid: 0,
        gid: 0,
        modified: exact.unwrap_or((member.header().mtime()? as i64, 0)),
        target: member.link_name_bytes().filter(|_| kind == Kind::Link).map(|target| target.to_vec().into()),
    })
}

/// Runs `produce` on a thread, and `consume` on what it writes. A stream that is cut is only a sign of the other's failure.
fn piped<A: Send, B>(
    produce: impl FnOnce(io::PipeWriter) -> Result<A, Failure> + Send,
    consume: impl FnOnce(io::PipeReader) -> Result<B, Failure>,
) -> Result<B, Failure> {
    let (reader, writer) = io::pipe().map_err(cut_short)?;
    std::thread::scope(|scope| {
        let producer =
            std::thread::Builder::new().spawn_scoped(scope, || produce(writer)).map_err(cut_short)?;
        match (consume(reader), producer.join()) {
            (Err(sign), Ok(Err(cause))) if sign.reason == Some(Reason::CutShort) => Err(cause),
            (consumed, _) => consumed,
        }
    })
}

/// [`pack`], as a tar.
pub fn pack_tar(source: &Path, exclude: &[String], tar: impl Write) -> Result<Summary, Failure> {
    let packing = |pieces| {
        let mut sender = Sender::new(pieces);
        let summary = pack(source, exclude, &mut sender)?;
        sender.finish(&Piece::Done(summary))
    };
    piped(packing, |pieces| pieces_to_tar(pieces, root_name(source).as_deref(), tar))
}

/// [`unpack`], of a tar.
pub fn unpack_tar(
    tar: impl Read + Send,
    destination: &Path,
    name: Option<Vec<u8>>,
    has_begun: &AtomicBool,
) -> Result<Summary, Failure> {
    let unpacking = |pieces| {
        let unpacked = unpack(&mut Receiver::new(pieces), destination, name.clone(), has_begun);
        unpacked.map_err(|(Fault::Here(failure) | Fault::Sandbox(failure))| failure)
    };
    piped(|pieces| tar_to_pieces(tar, name.as_deref(), pieces), unpacking)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::{MetadataExt, symlink};
    use std::process::Command;

    use super::*;

    fn tree() -> tempfile::TempDir {
        let top = tempfile::tempdir().unwrap();
        let root = top.path().join("tree");
        fs::create_dir_all(root.join("a/empty")).unwrap();
        fs::write(root.join("a").join("n".repeat(200)), "long").unwrap();
        fs::write(root.join(OsStr::from_bytes(b"\xff\t")), vec![7; 3 << 20]).unwrap();
        symlink(format!("./a//{}/", "x".repeat(150)), root.join("link")).unwrap();
        top
    }

    fn assert_same(one: &Path, other: &Path) {
        let [first, second] = [one, other].map(|path| path.symlink_metadata().unwrap());
        assert_eq!(
            (first.mode(), first.mtime(), first.mtime_nsec()),
            (second.mode(), second.mtime(), second.mtime_nsec()),
            "{other:?}"
        );
        assert_eq!(
            one.read_link().ok().map(|to| to.into_os_string()),
            other.read_link().ok().map(|to| to.into_os_string())
        );
        assert!(fs::read(one).ok() == fs::read(other).ok());
        for child in one.read_dir().into_iter().flatten().map(Result::unwrap) {
            assert_same(&child.path(), &other.join(child.file_name()));
        }
    }

    #[test]
    fn a_tree_comes_back_exactly_and_gnu_tar_agrees_both_ways() {
        let (top, mut tar) = (tree(), Vec::new());
        let at = |name| top.path().join(name);
        pack_tar(&at("tree"), &[], &mut tar).unwrap();
        unpack_tar(&tar[..], &at("ours"), Some(b"tree".into()), &false.into()).unwrap();
        assert_same(&at("tree"), &at("ours"));

        fs::write(at("tree.tar"), &tar).unwrap();
        let script = "mkdir theirs && tar -xpf tree.tar -C theirs && tar --format=posix -C tree -c .";
        let theirs = Command::new("sh").args(["-c", script]).current_dir(top.path()).output().unwrap();
        assert_same(&at("tree"), &at("theirs/tree"));
        unpack_tar(&theirs.stdout[..], &at("back"), None, &false.into()).unwrap();
        assert_same(&at("tree"), &at("back"));
    }

    fn tar_of(names: &[&str]) -> Vec<u8> {
        let mut builder = Builder::new(Vec::new());
        for name in names {
            let mut header = Header::new_gnu();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_mode(0o644);
            header.set_size(3);
            header.set_cksum();
            builder.append(&header, &b"abc"[..]).unwrap();
        }
        builder.into_inner().unwrap()
    }

    #[test]
    fn entries_may_come_in_any_order_and_none_leads_outside() {
        let top = tempfile::tempdir().unwrap();
        let unpacked = |names| unpack_tar(&tar_of(names)[..], &top.path().join("in"), None, &false.into());
        assert_eq!(unpacked(&["a/b/1", "c/2", "a/3", "/4"]).unwrap().files, 4);
        assert_eq!(fs::read(top.path().join("in/a/3")).unwrap(), b"abc");
        assert!(unpacked(&["a/../../out"]).unwrap_err().message.contains("outside"));
        assert_eq!(top.path().read_dir().unwrap().count(), 1);
    }

    #[test]
    fn a_tar_that_is_cut_anywhere_is_refused() {
        let tar = tar_of(&["a", "b"]);
        for length in 0..=tar.len() {
            assert_eq!(
                tar_to_pieces(&tar[..length], None, io::sink()).is_ok(),
                length == tar.len(),
                "{length}"
            );
        }
    }
}
