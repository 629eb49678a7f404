//! A request's body that is read to its end even if it is refused.
//!
//! Most clients send the whole body before they read the answer. Closing on them would show a reset, and not the error.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::{Body, BodyDataStream, Bytes, HttpBody};
use futures_util::{Stream, StreamExt};

const AT_MOST: Duration = Duration::from_secs(5);

pub struct Lingering {
    /// `None` once it has ended.
    chunks: Option<BodyDataStream>,
    /// False while the client waits to be asked for it.
    is_coming: bool,
}

impl Lingering {
    pub fn new(body: Body, is_coming: bool) -> Self {
        Self { chunks: (!body.is_end_stream()).then(|| body.into_data_stream()), is_coming }
    }

    pub fn hand_over(&mut self) -> Self {
        Self { chunks: self.chunks.take(), is_coming: self.is_coming }
    }
}

impl Stream for Lingering {
    type Item = Result<Bytes, axum::Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.is_coming = true;
        let next = std::task::ready!(
            self.chunks.as_mut().map_or(Poll::Ready(None), |chunks| chunks.poll_next_unpin(context))
        );
        if !matches!(next, Some(Ok(_))) {
            self.chunks = None;
        }
        Poll::Ready(next)
    }
}

impl Drop for Lingering {
    fn drop(&mut self) {
        if let (Some(mut chunks), true, Ok(runtime)) =
            (self.chunks.take(), self.is_coming, tokio::runtime::Handle::try_current())
        {
            runtime.spawn(tokio::time::timeout(AT_MOST, async move {
                while let Some(Ok(_)) = chunks.next().await {}
            }));
        }
    }
}
