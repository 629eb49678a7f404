//! The life of one file: writes, edits and reads, with a look from the host after each.

use std::{fs, thread};

use fastrand::Rng;

use crate::caller::{Errand, carry_out};
use crate::plan::{Manner, Mix};
use crate::records::{CallRecord, FileRecord, FileStep, is_acknowledged};
use crate::request::Request;
use crate::stage::Target;

/// An edit puts a line before this one, and so would apply again if it were run again.
const LAST_LINE: &str = "end\n";

pub fn act_out(target: &Target, id: &str, mix: Mix, random: &mut Rng) -> FileRecord {
    let path = format!("file-{id}");
    let on_host = target.workspace.join(&path);
    let errand = |request, manner, number: usize| Errand {
        request,
        manner,
        id: format!("{id}-{number}"),
        subject: id.into(),
    };
    let read = |manner: Manner| -> Vec<CallRecord> {
        carry_out(target, &errand(Request::Read { path: path.clone() }, manner.once(), 0))
    };
    let (mut steps, mut content) = (Vec::new(), None::<String>);
    // A change that has an id, to be repeated when later ones have come over it.
    let mut keyed = None;
    let changes = random.usize(1..=3);
    for number in 0..=changes {
        let manner = Manner::draw(mix, random);
        let (change, expected) = match &content {
            _ if number == changes => match keyed.take() {
                Some(earlier) => {
                    (Errand { manner: Manner { keyed: true, ..manner.once() }, ..earlier }, content.clone())
                }
                None => break,
            },
            Some(old) if random.u8(..3) > 0 => {
                let new = format!("edit {number}\n{LAST_LINE}");
                let edit = Request::Edit { path: path.clone(), old: LAST_LINE.into(), new };
                let edited = applied(&edit, old);
                (errand(edit, manner, number), Some(edited))
            }
            _ => {
                let new = draw_content(id, number, mix, random);
                (
                    errand(Request::Write { path: path.clone(), content: new.clone() }, manner, number),
                    Some(new),
                )
            }
        };
        let (reader, races) = (Manner::draw(mix, random), content.is_some() && random.bool());
        let (calls, mut reads) = thread::scope(|scope| {
            let racing = races.then(|| scope.spawn(|| read(reader)));
            let calls = carry_out(target, &change);
            (calls, racing.map(|racing| racing.join().expect("the reader ends")).unwrap_or_default())
        });
        let found = fs::read(&on_host).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        // A change whose fate is unknown may yet be made, so nothing could be said of a later one.
        let goes_on = is_acknowledged(&calls) && found == expected;
        if goes_on && !races {
            reads = read(reader);
        }
        let twice = expected
            .as_ref()
            .map(|once| applied(&change.request, once))
            .filter(|twice| Some(twice) != expected.as_ref());
        let before = std::mem::replace(&mut content, expected.clone());
        steps.push(FileStep {
            is_late_repeat: number == changes,
            before,
            expected,
            twice,
            found,
            calls,
            reads,
        });
        if !goes_on {
            break;
        }
        if change.manner.keyed && (keyed.is_none() || random.bool()) {
            keyed = Some(change);
        }
    }
    let _ = fs::remove_file(on_host);
    FileRecord { sandbox: target.name.clone(), path, steps }
}

fn applied(change: &Request, content: &str) -> String {
    match change {
        Request::Edit { old, new, .. } => content.replace(old, new),
        Request::Write { content, .. } => content.clone(),
        _ => content.into(),
    }
}

/// No line is in two versions, so that a mixture shows.
fn draw_content(id: &str, version: usize, mix: Mix, random: &mut Rng) -> String {
    let lines = match random.u8(..100) {
        // More than the link's window holds.
        0..4 if mix != Mix::Soak => random.u32(40_000..80_000),
        0..25 => random.u32(500..6_000),
        _ => random.u32(1..100),
    };
    (0..lines).map(|line| format!("{id} {version} {line}\n")).chain([LAST_LINE.into()]).collect()
}
