//! An operation's arguments, taken out by name so that an error can say which is wrong.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::event::Event;

pub struct Arguments {
    named: Map<String, Value>,
    /// A command's input, a file's content or a path of the host.
    pub payload: Option<Vec<u8>>,
}

impl Arguments {
    pub fn parse(json: &str, payload: Option<Vec<u8>>) -> Result<Self, Event> {
        let named = serde_json::from_str(json).map_err(|_| {
            Event::invalid(
                "an argument is neither valid Unicode nor a finite number",
                "Pass binary data as input or in a file, and None for no limit.",
            )
        })?;
        Ok(Self { named, payload })
    }

    fn has(&self, name: &str) -> bool {
        self.named.contains_key(name)
    }

    /// `None` if it is absent or null.
    pub fn take<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>, Event> {
        serde_json::from_value(self.named.swap_remove(name).unwrap_or_default()).map_err(|error| {
            Event::invalid(&format!("{name}: {error}"), "The method's annotations give its type.")
        })
    }

    pub fn require<T: DeserializeOwned>(&mut self, name: &str) -> Result<T, Event> {
        self.take(name)?.ok_or_else(|| Event::invalid(&format!("{name} is missing"), "Give it a value."))
    }

    pub fn switch(&mut self, name: &str) -> Result<bool, Event> {
        Ok(self.take(name)?.unwrap_or_default())
    }

    pub fn list(&mut self, name: &str) -> Result<Vec<String>, Event> {
        Ok(self.take(name)?.unwrap_or_default())
    }

    pub fn pairs(&mut self, name: &str) -> Result<BTreeMap<String, String>, Event> {
        Ok(self.take(name)?.unwrap_or_default())
    }

    pub fn seconds(&mut self, name: &str) -> Result<Option<Duration>, Event> {
        match self.take::<f64>(name)? {
            Some(seconds) if seconds < 0.0 => {
                Err(Event::invalid(&format!("{name} is negative"), "Give a number of seconds, or None."))
            }
            seconds => {
                Ok(seconds.map(|seconds| Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)))
            }
        }
    }

    /// `Some(None)` lifts the limit.
    pub fn timeout(&mut self) -> Result<Option<Option<Duration>>, Event> {
        match self.has("timeout").then(|| self.seconds("timeout")).transpose()? {
            Some(Some(timeout)) if timeout < Duration::from_millis(1) => {
                Err(Event::invalid("timeout leaves no time at all", "For no limit, pass None."))
            }
            timeout => Ok(timeout),
        }
    }

    pub fn rest(self) -> Value {
        self.named.into()
    }

    /// Refuses what was not taken.
    pub fn finish(&self) -> Result<(), Event> {
        self.named.keys().next().map_or(Ok(()), |name| {
            Err(Event::invalid(
                &format!("{name:?} is not an option of this call"),
                "help() on the method lists them.",
            ))
        })
    }
}

/// Calls a builder's method if there is a value for it.
pub fn apply<B, T>(builder: B, value: Option<T>, method: impl FnOnce(B, T) -> B) -> B {
    match value {
        Some(value) => method(builder, value),
        None => builder,
    }
}

/// Calls a builder's method if a switch is on.
pub fn switch<B>(builder: B, is_on: bool, method: impl FnOnce(B) -> B) -> B {
    if is_on { method(builder) } else { builder }
}
