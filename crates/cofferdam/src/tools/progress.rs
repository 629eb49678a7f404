//! The latest line that a command printed, for a caller who shows progress.

use std::sync::{Arc, Mutex, MutexGuard};

use cofferdam_engine::lock::locked;
use tokio::io::AsyncWrite;
use tokio_util::io::InspectWriter;

use crate::Streams;

const KEPT: usize = 200;

#[derive(Default)]
pub struct Progress(Mutex<Vec<u8>>);

impl Progress {
    fn tail(&self) -> MutexGuard<'_, Vec<u8>> {
        locked(&self.0)
    }

    pub fn last_line(&self) -> Option<String> {
        let text = anstream::adapter::strip_str(&String::from_utf8_lossy(&self.tail())).to_string();
        text.rsplit(['\n', '\r']).map(str::trim).find(|line| !line.is_empty()).map(String::from)
    }

    fn sink(self: Arc<Self>) -> impl AsyncWrite + Send + Unpin {
        InspectWriter::new(tokio::io::sink(), move |bytes| {
            let mut tail = self.tail();
            tail.extend(&bytes[bytes.len().saturating_sub(KEPT)..]);
            let excess = tail.len().saturating_sub(KEPT);
            tail.drain(..excess);
        })
    }

    pub fn streams(self: Arc<Self>) -> Streams<'static> {
        Streams::new().stdout(self.clone().sink()).stderr(self.sink())
    }
}
