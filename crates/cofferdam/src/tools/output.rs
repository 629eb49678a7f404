//! What a tool gives: its result or its error, and the words for a model.

use cofferdam_api::{Done, Door, Error, Failed, Repair, Tracked};
use serde::Serialize;
use serde_json::{Value, json};

use super::advice::explain;
use super::prose;

/// A result, and what a model should read of it.
#[derive(Serialize, schemars::JsonSchema)]
#[schemars(rename = "{T}Result")]
pub struct ToolOutput<T> {
    #[serde(flatten)]
    value: T,
    /// What a model should read, repairs first.
    pub text: String,
}

impl<T> ToolOutput<T> {
    pub fn new(value: T, repairs: &[Repair], text: impl AsRef<str>) -> Self {
        Self { value, text: prose::repairs(repairs) + text.as_ref() }
    }

    pub fn replaying(self, replayed: bool) -> Self {
        Self { text: if replayed { prose::REPLAYED.to_owned() + &self.text } else { self.text }, ..self }
    }

    /// Ends the text with the files that the call has changed.
    pub fn tracking(self, tracked: &Tracked) -> Self {
        let Some(summary) = tracked.summary() else { return self };
        Self { text: format!("{}\n[Files: {summary}]", self.text.trim_end_matches('\n')), ..self }
    }

    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> ToolOutput<U> {
        ToolOutput { value: change(self.value), text: self.text }
    }
}

pub trait Tell<T>: Sized {
    /// `text` puts the value into words.
    fn tell(self, text: impl FnOnce(&T) -> String) -> ToolOutput<Self>;
}

impl<T> Tell<T> for Done<T> {
    fn tell(self, text: impl FnOnce(&T) -> String) -> ToolOutput<Self> {
        let (text, repairs, replayed) = (text(&self.value), self.repairs.clone(), self.replayed);
        let tracked = self.tracked.clone();
        ToolOutput::new(self, &repairs, text).replaying(replayed).tracking(&tracked)
    }
}

/// About how many bytes of text a result holds.
#[cfg(feature = "serve")]
pub fn size_of(value: &Value) -> usize {
    match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(size_of).sum(),
        Value::Object(fields) => fields.values().map(size_of).sum(),
        _ => 8,
    }
}

/// Adds a repair that was made before the call to its result.
#[cfg(feature = "serve")]
pub fn put_first(repair: &Repair, result: &mut Value) {
    let text = prose::repairs(std::slice::from_ref(repair)) + result["text"].as_str().unwrap_or_default();
    result["text"] = text.into();
    if let Some(Value::Array(repairs)) = result.get_mut("repairs") {
        repairs.insert(0, json!(repair));
    }
}

/// An error as every door of the tools gives it: with its repairs, and its own `text`.
pub fn failure(error: &Error) -> Value {
    let mut failed = json!(Failed::from(error.clone().worded(Door::Tools)));
    failed["error"]["text"] = explain(error).into();
    failed
}
