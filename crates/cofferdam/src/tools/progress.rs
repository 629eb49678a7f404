//! The latest line that a command printed, for a caller who shows progress.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::io::AsyncWrite;
use tokio_util::io::InspectWriter;

use super::Call;
use crate::Streams;

const KEPT: usize = 200;

#[derive(Clone, Default)]
pub struct Progress(Arc<Mutex<Vec<u8>>>);

impl Progress {
    fn tail(&self) -> MutexGuard<'_, Vec<u8>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn last_line(&self) -> Option<String> {
        let text = anstream::adapter::strip_str(&String::from_utf8_lossy(&self.tail())).to_string();
        text.rsplit(['\n', '\r']).map(str::trim).find(|line| !line.is_empty()).map(String::from)
    }

    fn sink(&self) -> impl AsyncWrite + Send + Unpin + use<> {
        let progress = self.clone();
        InspectWriter::new(tokio::io::sink(), move |bytes| {
            let mut tail = progress.tail();
            tail.extend(&bytes[bytes.len().saturating_sub(KEPT)..]);
            let excess = tail.len().saturating_sub(KEPT);
            tail.drain(..excess);
        })
    }
}

impl Call {
    pub(super) fn streams(&self) -> Streams<'static> {
        let streams = Streams::new().cancel_on(self.cancel.clone());
        match &self.progress {
            Some(progress) => streams.stdout(progress.sink()).stderr(progress.sink()),
            None => streams,
        }
    }
}
