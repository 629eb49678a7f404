//! An engine finishes what a killed caller has asked for, so a group's member leaves word of that for its removal.

use std::time::Duration;

use cofferdam_api::Result;

use crate::backend::BackendContext;

pub struct Request {
    /// In the sandbox's folder, while it is under way.
    note: &'static str,
    /// What comes later than this is left for `gc`.
    answered_within: Duration,
}

pub const FOR_SHARED: Request = Request { note: "asking", answered_within: Duration::from_secs(5) };
/// A busy engine takes long over this one.
pub const FOR_CONTAINER: Request = Request { note: "creating", answered_within: Duration::from_secs(20) };

impl Request {
    pub async fn make(&self, context: &BackendContext, work: impl Future<Output = Result<()>>) -> Result<()> {
        let note = context.record.group.as_ref().map(|_| context.folder.join(self.note));
        note.iter().for_each(|note| drop(std::fs::write(note, "")));
        let done = work.await;
        note.iter().for_each(|note| drop(std::fs::remove_file(note)));
        done
    }

    pub fn is_pending(&self, context: &BackendContext) -> bool {
        let age = || context.folder.join(self.note).metadata().ok()?.modified().ok()?.elapsed().ok();
        age().is_some_and(|age| age < self.answered_within)
    }

    /// For one that is seen to have been carried out.
    pub fn settle(&self, context: &BackendContext) {
        let _ = std::fs::remove_file(context.folder.join(self.note));
    }
}
