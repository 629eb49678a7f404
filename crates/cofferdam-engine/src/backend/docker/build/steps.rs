//! What a build has done so far, for its progress and for its failure.

use std::collections::HashMap;

use cofferdam_api::spec::Options;
use cofferdam_api::text::clip;
use cofferdam_api::{Code, Error, Notifier};

/// How much of a step's output its failure quotes.
const QUOTED: usize = 3_000;

pub struct Steps<'a> {
    notifier: &'a Notifier,
    /// A group's services are built side by side.
    service: String,
    /// By the builder's own key: the step's name, and the ends of its stdout and stderr, which come in no order.
    known: HashMap<String, (String, [Vec<u8>; 2])>,
    pub failed: Option<String>,
}

impl<'a> Steps<'a> {
    pub fn new(notifier: &'a Notifier, spec: &Options) -> Self {
        let service = spec.member.as_ref().map(|member| format!(" {}", member.service)).unwrap_or_default();
        Self { notifier, service, known: HashMap::new(), failed: None }
    }

    pub fn begin(&mut self, key: &str, name: &str) {
        let name = clip(name.lines().next().unwrap_or_default(), 300);
        if !self.known.contains_key(key) && !name.starts_with("[internal]") {
            self.notifier.say(format!("building{}: {name}", self.service));
        }
        self.known.entry(key.into()).or_insert((name, Default::default()));
    }

    pub fn print(&mut self, key: &str, is_stderr: bool, output: &[u8]) {
        let kept = &mut self.known.entry(key.into()).or_default().1[usize::from(is_stderr)];
        kept.extend(output);
        kept.drain(..kept.len().saturating_sub(QUOTED));
        if let Some(line) =
            String::from_utf8_lossy(output).rsplit(['\n', '\r']).find(|line| !line.trim().is_empty())
        {
            self.notifier.progress(clip(line, 200));
        }
    }

    pub fn failure(&self, reason: &str) -> Error {
        let (name, output) =
            self.failed.as_ref().and_then(|key| self.known.get(key)).cloned().unwrap_or_default();
        let message =
            if name.is_empty() { "the build failed".into() } else { format!("the build failed at {name}") };
        let output = output.concat();
        let output = String::from_utf8_lossy(&output);
        Error::new(Code::BuildFailed, message).with_cause(format_args!(
            "{}\n{}",
            output.trim_end(),
            clip(reason, QUOTED / 2)
        ))
    }
}
