//! Takes the keys out of a Compose model one by one, so that those that are left can be refused by name.

use std::cell::RefCell;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::error::{Error, Result};
use crate::text::clip;
use crate::units::millis;

/// Of services, and of each other kind of named entry.
const MAX_ENTRIES: usize = 64;
const RESOLVED: &str = "Give the model as `docker compose config` prints it.";

/// The keys that cannot be honoured, each in full.
pub type Refused = RefCell<Vec<String>>;

/// What has not been taken when it is dropped is refused.
pub struct Keys<'a> {
    path: String,
    fields: Map<String, Value>,
    refused: &'a Refused,
}

impl Drop for Keys<'_> {
    fn drop(&mut self) {
        let is_empty = |value: &Value| value.is_null() || value.as_object().is_some_and(Map::is_empty);
        let left = self.fields.iter().filter(|(key, value)| !key.starts_with("x-") && !is_empty(value));
        left.for_each(|(key, _)| self.refuse(key));
    }
}

impl<'a> Keys<'a> {
    pub fn new(fields: Map<String, Value>, refused: &'a Refused) -> Self {
        Self { path: String::new(), fields, refused }
    }

    pub fn full(&self, key: &str) -> String {
        format!("{}{}", self.path, clip(key, 100))
    }

    pub fn refuse(&self, key: &str) {
        self.refused.borrow_mut().push(self.full(key));
    }

    pub fn take<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>> {
        serde_json::from_value(self.fields.shift_remove(key).unwrap_or_default()).map_err(|error| {
            Error::invalid(format!("{} is not as Compose resolves it", self.full(key)), RESOLVED)
                .with_cause(error)
        })
    }

    pub fn flag(&mut self, key: &str) -> Result<bool> {
        Ok(self.take(key)?.unwrap_or_default())
    }

    /// Compose gives some numbers as text.
    pub fn text(&mut self, key: &str) -> Result<Option<String>> {
        Ok(self.take(key)?.map(text))
    }

    pub fn texts(&mut self, key: &str) -> Result<Vec<String>> {
        Ok(self.take::<Vec<Value>>(key)?.into_iter().flatten().map(text).collect())
    }

    /// Without those that have no value.
    pub fn pairs(&mut self, key: &str) -> Result<Vec<(String, String)>> {
        let pairs = self.take::<Map<String, Value>>(key)?.into_iter().flatten();
        Ok(pairs.filter(|(_, value)| !value.is_null()).map(|(name, value)| (name, text(value))).collect())
    }

    /// In milliseconds. To Docker, none at all means the default.
    pub fn duration(&mut self, key: &str) -> Result<Option<u64>> {
        let Some(given) = self.text(key)? else { return Ok(None) };
        let parsed = given.parse::<jiff::SignedDuration>().ok().and_then(|it| it.try_into().ok());
        let invalid = || Error::invalid(format!("{} is no duration", self.full(key)), "Write it as 1m30s.");
        Ok(Some(millis(crate::units::LONGEST.min(parsed.ok_or_else(invalid)?))).filter(|ms| *ms > 0))
    }

    /// Takes a key whose effect a group has anyway.
    pub fn pass(&mut self, keys: &[&str]) {
        self.fields.retain(|key, _| !keys.contains(&key.as_str()));
    }

    /// Takes a key only if it has one of these values.
    pub fn pass_if(&mut self, key: &str, values: &[&str]) {
        if self.fields.get(key).is_some_and(|value| values.contains(&text(value.clone()).as_str())) {
            self.pass(&[key]);
        }
    }

    fn nested(&self, key: &str, fields: Option<Map<String, Value>>) -> Self {
        Self { path: self.full(key) + ".", fields: fields.unwrap_or_default(), refused: self.refused }
    }

    pub fn has(&self, key: &str) -> bool {
        self.fields.get(key).is_some_and(|value| !value.is_null())
    }

    pub fn section(&mut self, key: &str) -> Result<Self> {
        let fields = self.take(key)?;
        Ok(self.nested(key, fields))
    }

    pub fn list(&mut self, key: &str) -> Result<Vec<Self>> {
        let items = self.take::<Vec<_>>(key)?.into_iter().flatten();
        Ok(items.map(|fields| self.nested(key, fields)).collect())
    }

    /// Sections by their names.
    pub fn named(&mut self, key: &str) -> Result<Vec<(String, Self)>> {
        let mut all = self.section(key)?;
        let names: Vec<String> = all.fields.keys().cloned().collect();
        crate::limits::count(&format!("entries of {}", self.full(key)), names.len(), MAX_ENTRIES)?;
        names.into_iter().map(|name| all.section(&name).map(|section| (name, section))).collect()
    }
}

pub fn text(value: Value) -> String {
    if let Value::String(text) = value { text } else { value.to_string() }
}
