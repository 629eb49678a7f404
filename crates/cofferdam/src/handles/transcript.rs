//! A reader of transcripts.

use std::collections::BTreeMap;
use std::time::SystemTime;

use cofferdam_api::{Data, Event, ReadTranscript, Result};

use super::home::{Home, Keeper, ask};

/// A reader of the transcript of every sandbox that has had one name, oldest entry first.
/// Up to here the journal has nothing more of this sandbox.
#[derive(Debug)]
#[must_use]
pub struct Transcript {
    home: Home,
    name: String,
    request: ReadTranscript,
    /// Those that came with the last entries.
    screenshots: BTreeMap<String, Data>,
}

impl Home {
    /// The transcript of a sandbox, which outlives its removal.
    pub fn transcript(&self, name: &str) -> Result<Transcript> {
        if let Some(folder) = self.folder() {
            folder.journal.find(name)?.ok_or_else(|| folder.unknown_name(name))?;
        }
        Ok(Transcript {
            home: self.clone(),
            name: name.into(),
            request: ReadTranscript::default(),
            screenshots: BTreeMap::new(),
        })
    }
}

impl Transcript {
    /// Starts after the entry with this number.
    pub fn after(mut self, seq: u64) -> Self {
        self.request.after = seq;
        self
    }

    /// Leaves out what happened before `time`.
    pub fn since(mut self, time: SystemTime) -> Self {
        self.request.since =
            time.duration_since(SystemTime::UNIX_EPOCH).map_or(0.0, |since| since.as_secs_f64());
        self
    }

    /// Starts this many entries from the end. Labels choose among those.
    pub fn tail(mut self, count: u32) -> Self {
        self.request.tail = Some(count);
        self
    }

    /// Only calls that have this label, `KEY` or `KEY=VALUE`.
    pub fn label(mut self, label: impl Into<String>) -> Self {
        self.request.label.push(label.into());
        self
    }

    /// Has a server send each entry's screenshot along, for [`screenshot`](Self::screenshot).
    pub fn with_screenshots(mut self) -> Self {
        self.request.screenshots = self.home.folder().is_none();
        self
    }

    /// The next few entries; none once there are no more. Results that wait in the sandbox are fetched first.
    pub async fn read(&mut self) -> Result<Vec<Event>> {
        self.next(false).await
    }

    /// Like [`read`](Self::read), but waits for more. It gives none only once the sandbox has been removed.
    pub async fn follow(&mut self) -> Result<Vec<Event>> {
        self.next(true).await
    }

    async fn next(&mut self, follow: bool) -> Result<Vec<Event>> {
        let request = ReadTranscript { follow, ..self.request.clone() };
        let page = match &self.home.0 {
            Keeper::Folder(folder) => {
                folder.read_transcript(std::slice::from_ref(&self.name), request).await?
            }
            Keeper::Server(client) => ask(&client.at(&self.name)?, request).await?,
        };
        (self.request.after, self.request.tail, self.screenshots) = (page.next, None, page.screenshots);
        Ok(page.events)
    }

    /// The PNG that the call with this id took, if it is among the last few, which are kept.
    ///
    /// Through a server it needs [`with_screenshots`](Self::with_screenshots), and a call among the entries last read.
    pub fn screenshot(&self, id: &str) -> Result<Option<Vec<u8>>> {
        match self.home.folder() {
            Some(folder) => folder.journal.screenshot(&self.name, id),
            None => Ok(self.screenshots.get(id).map(|png| png.0.to_vec())),
        }
    }
}
