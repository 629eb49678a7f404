//! `log`: the transcript as a terminal would have shown it, as JSON lines, or as an asciicast.

use std::fmt::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anstyle::{AnsiColor, Style};
use clap::Args;
use cofferdam_api::text::printable;
use cofferdam_api::{Error, Result, units, verdict};
use serde_json::json;

use super::console::{BAD, GOOD, STRONG, WARY};
use super::context::Context;
use super::options::value;
use crate::builder::apply;
use crate::{CallKind, Called, Ended, Event, Happening, Outcome, Output, Transcript};

const FAINT: Style = Style::new().dimmed();
const PLACE: Style = AnsiColor::Blue.on_default().bold();

#[derive(Args)]
pub struct LogOptions {
    /// The sandbox's name; it may have been removed
    name: String,
    /// Go on with new entries until the sandbox is removed
    #[arg(short, long)]
    follow: bool,
    /// Only since this long ago (10m), or since this time (2026-01-31T12:00:00Z)
    #[arg(long, value_name = "WHEN")]
    since: Option<String>,
    /// Start this many entries from the end; a call and its result are two
    #[arg(short = 'n', long, value_name = "N")]
    tail: Option<u32>,
    /// Only calls with this label
    #[arg(short, long, value_name = "KEY[=VALUE]")]
    label: Vec<String>,
    /// Export for asciinema
    #[arg(long, conflicts_with = "json")]
    asciicast: bool,
    /// Also write the screenshots that are still kept into this folder, as ID.png
    #[arg(long, value_name = "DIR")]
    screenshots: Option<PathBuf>,
}

fn moment(text: &str) -> Result<SystemTime> {
    let ago = units::duration(text).ok().and_then(|ago| SystemTime::now().checked_sub(ago));
    let stamp = text.parse::<jiff::Timestamp>().or_else(|_| format!("{text}T00:00:00Z").parse()).ok();
    let at = || {
        stamp
            .map(|stamp| SystemTime::UNIX_EPOCH + Duration::from_millis(stamp.as_millisecond().max(0) as u64))
    };
    ago.or_else(at).ok_or_else(|| {
        Error::invalid(
            format!("{text:?} is no duration and no time"),
            "Write 10m, 2026-01-31 or 2026-01-31T12:00:00Z.",
        )
    })
}

pub async fn show(context: &Context, options: LogOptions) -> Result<u8> {
    let since = value("since", options.since.as_deref(), moment)?;
    let transcript = apply(context.home()?.transcript(&options.name)?, since, Transcript::since);
    let transcript = if options.screenshots.is_some() { transcript.with_screenshots() } else { transcript };
    let mut transcript =
        options.label.iter().fold(apply(transcript, options.tail, Transcript::tail), Transcript::label);
    let (console, mut renderer, mut began) = (context.console, Renderer::default(), None);
    let header = |time_ms: u64| json!({"version": 2, "width": 120, "height": 40, "timestamp": time_ms / 1_000, "idle_time_limit": 2, "title": options.name});
    loop {
        let events = if options.follow { transcript.follow().await? } else { transcript.read().await? };
        if let Some(folder) = &options.screenshots {
            save_screenshots(&transcript, &events, folder)?;
        }
        if options.asciicast && began.is_none() {
            console.print_json(&header(
                *began.insert(events.first().map_or_else(units::now_ms, |event| event.time_ms)),
            ));
        }
        let mut print = |event: &Event| match began {
            _ if console.json => console.print_json(event),
            Some(began) => {
                let seconds = event.time_ms.saturating_sub(began) as f64 / 1e3;
                console.print_json(&json!([seconds, "o", renderer.render(event).replace('\n', "\r\n")]))
            }
            None => renderer.render(event).strip_suffix('\n').is_none_or(|lines| console.print(lines)),
        };
        if events.is_empty() || !events.iter().all(&mut print) {
            return Ok(0);
        }
    }
}

fn save_screenshots(transcript: &Transcript, events: &[Event], folder: &Path) -> Result<()> {
    for event in events {
        if let Happening::Result(ended) = &event.happening
            && let Some(png) = transcript.screenshot(&ended.call.id)?
        {
            super::desktop::save(&folder.join(format!("{}.png", ended.call.id)), &png)?;
        }
    }
    Ok(())
}

#[derive(Default)]
struct Renderer {
    /// The call whose prompt was the last thing shown.
    prompted: Option<String>,
}

impl Renderer {
    /// Whole lines.
    fn render(&mut self, event: &Event) -> String {
        let prompted = self.prompted.take();
        let milestone = |what| format!("{FAINT}-- {what} at {}{FAINT:#}\n", event.time);
        match &event.happening {
            Happening::Call(call) => {
                self.prompted = Some(call.id.clone());
                let labels = call.labels.iter().map(|(key, value)| format!("{key}={value}"));
                let remark = labels.chain(call.message.clone()).collect::<Vec<_>>().join(" ");
                let remarks = printable(&remark)
                    .lines()
                    .map(|line| format!("{FAINT}# {line}{FAINT:#}\n"))
                    .collect::<String>();
                remarks + &prompt(call)
            }
            Happening::Result(ended) if prompted.as_ref() == Some(&ended.call.id) => result(ended),
            // Calls overlap, so say whose result this is.
            Happening::Result(ended) => {
                format!("{FAINT}result of{FAINT:#} {}{}", prompt(&ended.call), result(ended))
            }
            Happening::Repair(repair) => format!("{WARY}-- {}{WARY:#}\n", printable(&repair.to_string())),
            Happening::Network(contact) => {
                // It comes between a call and its result, which still belong together.
                self.prompted = prompted;
                let style = if contact.allowed { FAINT } else { WARY };
                format!("{style}-- {}{style:#}\n", printable(&contact.to_string()))
            }
            Happening::Up => milestone("up"),
            Happening::Stopped => milestone("stopped"),
            Happening::Removed => milestone("removed"),
            _ => String::new(),
        }
    }
}

fn prompt(call: &Called) -> String {
    let user = if call.user.is_empty() {
        String::new()
    } else {
        format!("{GOOD}{}{GOOD:#} ", printable(&call.user))
    };
    let command = printable(call.command.trim_end()).replace('\n', "\n> ");
    let sign = if call.kind == CallKind::Command { "$" } else { "%" };
    // A lasting shell is wherever its last command left it.
    let place = call.shell.as_ref().map_or_else(|| call.cwd.clone(), |shell| format!("({shell})"));
    format!("{user}{PLACE}{}{PLACE:#} {sign} {STRONG}{command}{STRONG:#}\n", printable(&place))
}

fn result(ended: &Ended) -> String {
    let (mut text, mut done) = (String::new(), [0, 0]);
    for lengths in ended.order.iter().chain([&[u64::MAX; 2]]) {
        for (stream, output) in [&ended.stdout, &ended.stderr].into_iter().enumerate() {
            let until = lengths[stream].max(done[stream]);
            text += &shown(output, done[stream]..until);
            done[stream] = until;
        }
    }
    let verdict = match (&ended.error, ended.outcome, ended.exit_code, ended.signal) {
        (Some(error), ..) => printable(&error.to_string()),
        (_, _, Some(0), _) => return text,
        (_, _, Some(_), _) if ended.call.kind != CallKind::Command => "failed".into(),
        (_, outcome, code, signal) => verdict(outcome.unwrap_or(Outcome::Lost), code, signal),
    };
    let _ = writeln!(text, "{BAD}[{verdict}]{BAD:#}");
    text
}

/// Control sequences are taken out line by line, so that an unfinished one hides no more than its line.
fn shown(output: &Output, range: Range<u64>) -> String {
    let harmless = |bytes: &[u8]| -> String {
        let text = String::from_utf8_lossy(bytes);
        let lines =
            text.lines().map(|line| anstream::adapter::strip_str(line.trim_end_matches('\r')).to_string());
        lines.map(|line| printable(&line.replace('\r', "\n")) + "\n").collect()
    };
    let (head, tail) = output.head_and_tail();
    let part = |bytes: &[u8], start: u64| {
        let [from, to] = [range.start, range.end]
            .map(|offset| offset.saturating_sub(start).min(bytes.len() as u64) as usize);
        harmless(&bytes[from..to])
    };
    let gap = if output.omitted > 0 && range.contains(&(head.len() as u64)) {
        format!("{FAINT}[{} bytes not kept]{FAINT:#}\n", output.omitted)
    } else {
        String::new()
    };
    part(head, 0) + &gap + &part(tail, output.bytes.saturating_sub(tail.len() as u64))
}
