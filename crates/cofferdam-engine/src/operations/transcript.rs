//! Reading transcripts.

use std::time::Duration;

use cofferdam_api::spec::has_labels;
use cofferdam_api::{Happening, Page, ReadTranscript, Result};

use crate::state_folder::StateFolder;
use crate::support::boxed;

const POLL: Duration = Duration::from_millis(100);

impl StateFolder {
    /// Reads the transcripts of `names` as one, oldest first. Only the last of them may still exist.
    ///
    /// Results that wait in the sandbox are fetched before it is said that there is no more.
    #[boxed]
    pub async fn read_transcript(&self, names: &[String], mut request: ReadTranscript) -> Result<Page> {
        let find = || names.last().and_then(|name| self.sandbox(name).ok());
        let sandbox = find();
        let collect = async || {
            if let Some(sandbox) = &sandbox {
                sandbox.collect().await;
            }
        };
        if let Some(count) = request.tail {
            collect().await;
            request.after = request.after.max(self.journal.seq_before_last(names, count)?);
        }
        for round in 0_u64.. {
            let is_removed = find().is_none();
            let page = self.read_page(names, &request)?;
            if is_removed || !page.events.is_empty() || (round > 0 && !request.follow) {
                return Ok(page);
            }
            request.after = page.next;
            if !request.follow || round % 10 == 2 {
                collect().await;
            }
            if request.follow {
                tokio::time::sleep(POLL).await;
            }
        }
        Ok(Page::default())
    }

    fn read_page(&self, names: &[String], request: &ReadTranscript) -> Result<Page> {
        let (last, since_ms) = (self.journal.last_seq()?, (request.since * 1e3) as u64);
        let first = if since_ms > 0 { self.journal.seq_before_time(since_ms)? } else { 0 };
        let wanted: Vec<&str> = request.label.iter().map(String::as_str).collect();
        for name in names {
            let mut searched = request.after.max(first);
            while searched < last {
                let mut events;
                (events, searched) = self.journal.events(name, searched, last, since_ms)?;
                events.retain(|event| match &event.happening {
                    Happening::Call(call) => has_labels(&call.labels, &wanted),
                    Happening::Result(ended) => has_labels(&ended.call.labels, &wanted),
                    _ => wanted.is_empty(),
                });
                let Some(next) = events.last().map(|event| event.seq) else { continue };
                let mut page = Page { next, ..Page::default() };
                for event in events.iter().filter(|_| request.screenshots) {
                    if let Happening::Result(ended) = &event.happening
                        && let Some(png) = self.journal.screenshot(name, &ended.call.id)?
                    {
                        page.screenshots.insert(ended.call.id.clone(), png.into());
                    }
                }
                return Ok(Page { events, ..page });
            }
        }
        // Numbers are used again once the latest entries have been pruned.
        Ok(Page { next: last, ..Page::default() })
    }
}
