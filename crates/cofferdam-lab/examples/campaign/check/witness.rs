//! What the scripts themselves wrote down.

use std::collections::HashMap;

#[derive(Clone, Debug, Default)]
pub struct Testimony<'a> {
    /// How often it began, and how often it got to the end of its output.
    pub began: u32,
    pub wrote: u32,
    /// In a lasting shell: the id that an earlier command had left there, or nothing.
    pub found: Option<&'a str>,
    /// The lines that a job read.
    pub heard: Vec<&'a str>,
}

#[derive(Default)]
pub struct Witness<'a> {
    testimonies: HashMap<&'a str, Testimony<'a>>,
    pub strays: Vec<&'a str>,
}

impl<'a> Witness<'a> {
    pub fn read(text: &'a str) -> Self {
        let mut witness = Self::default();
        for line in text.lines() {
            let mut words = line.splitn(3, ' ');
            let [verb, id, rest] = [(); 3].map(|()| words.next().unwrap_or_default());
            let testimony = witness.testimonies.entry(id).or_default();
            match (verb, rest) {
                ("began", "") => testimony.began += 1,
                ("wrote", "") => testimony.wrote += 1,
                ("found", _) => testimony.found = Some(rest),
                ("heard", _) => testimony.heard.push(rest),
                _ => witness.strays.push(line),
            }
        }
        witness
    }

    pub fn of(&self, id: &str) -> Testimony<'a> {
        self.testimonies.get(id).cloned().unwrap_or_default()
    }
}
