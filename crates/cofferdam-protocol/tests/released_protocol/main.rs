//! The bytes that earlier releases sent, in `fixtures/*/protocol.txt`, against this build.

mod samples;
mod values;

use std::collections::BTreeSet;
use std::path::Path;

use cofferdam_protocol::{MAGIC, VERSION};
use minicbor::data::Type;

use crate::samples::{Form, Sample, Samples};

fn samples() -> Samples {
    let mut samples = Samples::default();
    values::to_guest(&mut samples);
    values::to_host(&mut samples);
    values::of_files(&mut samples);
    values::of_desktops(&mut samples);
    values::of_settings(&mut samples);
    values::of_snapshots(&mut samples);
    values::of_tunnels(&mut samples);
    samples
}

/// Each line is a sample's name, and its bytes in hexadecimal.
fn recorded() -> Vec<(String, Vec<u8>)> {
    let releases = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures").read_dir().unwrap();
    let files = releases.map(|release| release.unwrap().path().join("protocol.txt"));
    let text: String = files.filter_map(|file| std::fs::read_to_string(file).ok()).collect();
    let bytes = |hex: &str| {
        (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
    };
    text.lines()
        .map(|line| line.split_once(' ').unwrap())
        .map(|(name, hex)| (name.into(), bytes(hex)))
        .collect()
}

fn for_each_recorded(check: impl Fn(&Sample, &[u8])) {
    let (samples, recorded) = (samples(), recorded());
    assert!(!recorded.is_empty());
    for (name, bytes) in recorded {
        let sample = samples.all.iter().find(|sample| sample.name == name);
        check(sample.unwrap_or_else(|| panic!("{name} was released, and has no sample")), &bytes);
    }
}

#[test]
fn the_greeting_begins_as_it_did() {
    assert_eq!((MAGIC, VERSION), (&b"\0cofferdam\n"[..], 1));
}

#[test]
fn what_was_recorded_means_what_it_did() {
    for_each_recorded(|sample, bytes| (sample.assert_decodes)(bytes));
}

#[test]
fn what_is_sent_today_carries_the_recorded_fields() {
    for_each_recorded(|sample, bytes| {
        let [then, now] = [bytes, &sample.bytes].map(|bytes| match sample.form {
            Form::Frame => header_and_rest(bytes),
            Form::Bare => (bytes, &[][..]),
        });
        let [old, new] = [then.0, now.0].map(|header| Item::read(&mut minicbor::Decoder::new(header)));
        assert!(new.extends(&old) && then.1 == now.1, "{} was {old:x?}, and is {new:x?}", sample.name);
    });
}

#[test]
fn every_sample_is_recorded() {
    let recorded: BTreeSet<String> = recorded().into_iter().map(|(name, _)| name).collect();
    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let new = samples().all.into_iter().filter(|sample| !recorded.contains(&sample.name));
    let lines: String = new.map(|sample| format!("{} {}\n", sample.name, hex(&sample.bytes))).collect();
    assert!(lines.is_empty(), "add these lines to protocol.txt of the coming release:\n{lines}");
}

/// `Samples::kinds` refuses an enum of which a variant is left out.
#[test]
fn every_kind_of_message_has_a_sample() {
    let top = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let files = [top.join("snapshot"), top.join("tunnel"), top]
        .into_iter()
        .flat_map(|folder| folder.read_dir().unwrap());
    let source: String = files.flat_map(|file| std::fs::read_to_string(file.unwrap().path())).collect();
    let sent = source.split("\n\n").filter(|item| item.contains("Encode")).flat_map(str::lines);
    let declared = sent.filter_map(|line| line.strip_prefix("pub enum ")?.strip_suffix(" {"));
    assert_eq!(declared.collect::<BTreeSet<_>>(), samples().enums);
}

/// Read here without the decoder under test.
fn header_and_rest(frame: &[u8]) -> (&[u8], &[u8]) {
    let length = |at| u32::from_le_bytes(frame[at..at + 4].try_into().unwrap()) as usize;
    let (header, rest) = frame[8..].split_at(length(0));
    assert_eq!(rest.len(), length(4) + 1);
    (header, rest)
}

/// CBOR with no types: a message's fields are an array, in the order of their numbers.
#[derive(Debug)]
enum Item<'a> {
    Array(Vec<Self>),
    Other(&'a [u8]),
}

impl<'a> Item<'a> {
    fn read(decoder: &mut minicbor::Decoder<'a>) -> Self {
        if decoder.datatype().unwrap() == Type::Array {
            return Self::Array(
                (0..decoder.array().unwrap().unwrap()).map(|_| Self::read(decoder)).collect(),
            );
        }
        let start = decoder.position();
        decoder.skip().unwrap();
        Self::Other(&decoder.input()[start..decoder.position()])
    }

    /// Whether it is `old`, with at most some fields added after the others.
    fn extends(&self, old: &Self) -> bool {
        match (self, old) {
            (Self::Array(new), Self::Array(old)) => {
                new.len() >= old.len() && new.iter().zip(old).all(|(new, old)| new.extends(old))
            }
            (Self::Other(new), Self::Other(old)) => new == old,
            _ => false,
        }
    }
}
