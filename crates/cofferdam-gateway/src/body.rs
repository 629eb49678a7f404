//! Scrubs a response as it streams.

use std::io::{self, Write};

use bytes::Bytes;
use flate2::write::{MultiGzDecoder, ZlibDecoder};
use futures_util::stream;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, StreamBody};
use hyper::Response;
use hyper::body::{Body as _, Frame, Incoming};
use hyper::header::{CONTENT_ENCODING, CONTENT_LENGTH, HeaderMap, HeaderValue, TRANSFER_ENCODING};

use crate::scrub::{Needles, Scrubber};

/// So many compressed bytes are at most a few megabytes.
const INFLATED_AT_ONCE: usize = 2 << 10;

pub type Body = UnsyncBoxBody<Bytes, io::Error>;

pub fn unchanged(body: Incoming) -> Body {
    body.map_err(io::Error::other).boxed_unsync()
}

/// `None` if it is encoded in a way that cannot be read here.
pub fn scrubbed(response: Response<Incoming>, needles: &Needles) -> Option<Response<Body>> {
    let (mut head, body) = response.into_parts();
    scrub_headers(&mut head.headers, needles);
    head.extensions.remove::<hyper::ext::ReasonPhrase>();
    if body.is_end_stream() {
        return Some(Response::from_parts(head, unchanged(body)));
    }
    let listed = |name| {
        let values = head.headers.get_all(name).into_iter();
        let words = values.flat_map(|value| value.as_bytes().split(|byte| *byte == b','));
        Vec::from_iter(words.map(|word| word.trim_ascii().to_ascii_lowercase()))
    };
    let mut codings = [listed(CONTENT_ENCODING), listed(TRANSFER_ENCODING)].concat();
    codings.retain(|coding| !matches!(&coding[..], b"" | b"identity" | b"chunked"));
    let decoder = match &codings[..] {
        [] => None,
        [one] if one == b"gzip" || one == b"x-gzip" => Some(Decoder::Gzip(MultiGzDecoder::new(Vec::new()))),
        [one] if one == b"deflate" => Some(Decoder::Zlib(ZlibDecoder::new(Vec::new()))),
        _ => return None,
    };
    for name in [CONTENT_ENCODING, CONTENT_LENGTH, TRANSFER_ENCODING].iter().filter(|_| decoder.is_some()) {
        head.headers.remove(name);
    }
    let scrubbing = Scrubbing {
        body: Some(body),
        decoder,
        unread: Bytes::new(),
        scrubber: Scrubber::new(needles.clone()),
        needles: needles.clone(),
        trailers: None,
    };
    let frames =
        stream::try_unfold(scrubbing, |mut it| async { Ok(it.next().await?.map(|frame| (frame, it))) });
    Some(Response::from_parts(head, StreamBody::new(frames).boxed_unsync()))
}

fn scrub_headers(headers: &mut HeaderMap, needles: &Needles) {
    let is_in =
        |name: &str| needles.iter().any(|it| name.contains(&String::from_utf8_lossy(it).to_lowercase()));
    for name in Vec::from_iter(headers.keys().filter(|name| is_in(name.as_str())).cloned()) {
        headers.remove(name);
    }
    for value in headers.values_mut() {
        *value = Scrubber::all(needles, value.as_bytes()).try_into().unwrap_or(HeaderValue::from_static(""));
    }
}

enum Decoder {
    Gzip(MultiGzDecoder<Vec<u8>>),
    Zlib(ZlibDecoder<Vec<u8>>),
}

impl Decoder {
    fn inflate(&mut self, bytes: &[u8]) -> io::Result<Vec<u8>> {
        let write = |decoder: &mut dyn Write| decoder.write_all(bytes).and_then(|()| decoder.flush());
        match self {
            Self::Gzip(decoder) => write(decoder).map(|()| std::mem::take(decoder.get_mut())),
            Self::Zlib(decoder) => write(decoder).map(|()| std::mem::take(decoder.get_mut())),
        }
    }
}

struct Scrubbing {
    /// `None` after its end.
    body: Option<Incoming>,
    decoder: Option<Decoder>,
    unread: Bytes,
    scrubber: Scrubber,
    needles: Needles,
    trailers: Option<HeaderMap>,
}

impl Scrubbing {
    async fn next(&mut self) -> io::Result<Option<Frame<Bytes>>> {
        loop {
            let data = match (&mut self.body, &mut self.decoder) {
                (None, _) => return Ok(self.trailers.take().map(Frame::trailers)),
                (Some(body), _) if self.unread.is_empty() => {
                    match body.frame().await.transpose().map_err(io::Error::other)?.map(Frame::into_data) {
                        Some(Ok(data)) => {
                            self.unread = data;
                            continue;
                        }
                        last => self.trailers = last.and_then(|frame| frame.err()?.into_trailers().ok()),
                    }
                    self.trailers.iter_mut().for_each(|trailers| scrub_headers(trailers, &self.needles));
                    self.body = None;
                    self.scrubber.flush()
                }
                (_, Some(decoder)) => {
                    let part = self.unread.split_to(self.unread.len().min(INFLATED_AT_ONCE));
                    self.scrubber.push(&decoder.inflate(&part)?)
                }
                (_, None) => self.scrubber.push(&std::mem::take(&mut self.unread)),
            };
            if !data.is_empty() {
                return Ok(Some(Frame::data(data.into())));
            }
        }
    }
}
