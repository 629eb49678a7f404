//! A frame is two little-endian `u32` lengths, a CBOR header, a raw payload and a newline.
//!
//! The newline shows at once when a stream is out of step, and keeps a frame from ending in a byte that an
//! engine would hold back as the start of a detach key.

use bytes::{Buf, Bytes, BytesMut};
use minicbor::{Decode, Encode};

use crate::items::{Violation, check_count};

/// The guest's first bytes on a link. Whatever comes before them is noise from the engine or a shell.
pub const MAGIC: &[u8] = b"\0cofferdam\n";
pub const MAX_HEADER: usize = 4 << 20;
pub const MAX_PAYLOAD: usize = 256 << 10;
const MAX_NOISE: usize = 64 << 10;
const LENGTHS: usize = 8;

/// The part of a frame that comes before its payload.
pub fn encode_head<T: Encode<()>>(message: &T, payload_len: usize) -> Vec<u8> {
    let mut head = Vec::with_capacity(64);
    head.resize(LENGTHS, 0);
    minicbor::encode(message, &mut head).expect("writing to a Vec cannot fail");
    let header_len = (head.len() - LENGTHS) as u32;
    head[..4].copy_from_slice(&header_len.to_le_bytes());
    head[4..LENGTHS].copy_from_slice(&(payload_len as u32).to_le_bytes());
    head
}

pub fn encode<T: Encode<()>>(message: &T, payload: &[u8]) -> Vec<u8> {
    let mut frame = encode_head(message, payload.len());
    frame.reserve(payload.len() + 1);
    frame.extend_from_slice(payload);
    frame.push(b'\n');
    frame
}

/// Turns bytes, however they are split, back into messages.
#[derive(Default)]
pub struct Decoder {
    buffer: BytesMut,
    awaits_magic: bool,
}

impl Decoder {
    pub fn after_magic() -> Self {
        Self { awaits_magic: true, ..Self::default() }
    }

    /// Where received bytes go. It has room for the rest of the present frame.
    pub fn buffer(&mut self) -> &mut BytesMut {
        let frame = self.lengths().map_or(0, |(header, payload)| LENGTHS + header + payload + 1);
        let missing = frame.min(MAX_HEADER).saturating_sub(self.buffer.len());
        self.buffer.reserve(missing + 4096);
        &mut self.buffer
    }

    /// What came instead of the greeting.
    pub fn noise(&self) -> &[u8] {
        if self.awaits_magic { &self.buffer } else { &[] }
    }

    fn lengths(&self) -> Option<(usize, usize)> {
        let mut lengths = self.buffer.get(..LENGTHS).filter(|_| !self.awaits_magic)?;
        Some((lengths.get_u32_le() as usize, lengths.get_u32_le() as usize))
    }

    /// The next whole message. Kinds of message that this build does not know are skipped.
    pub fn take<T: for<'b> Decode<'b, ()>>(&mut self) -> Result<Option<(T, Bytes)>, Violation> {
        if self.awaits_magic {
            match self.buffer.windows(MAGIC.len()).position(|window| window == MAGIC) {
                Some(start) => self.buffer.advance(start + MAGIC.len()),
                None if self.buffer.len() > MAX_NOISE => {
                    return Err(Violation(format!("{MAX_NOISE} bytes came with no greeting")));
                }
                None => return Ok(None),
            }
            self.awaits_magic = false;
        }
        while let Some((header_len, payload_len)) = self.lengths() {
            if header_len > MAX_HEADER || payload_len > MAX_PAYLOAD {
                return Err(Violation(format!("a frame of {header_len} + {payload_len} bytes is too large")));
            }
            let end = LENGTHS + header_len + payload_len;
            match self.buffer.get(end) {
                None => break,
                Some(b'\n') => {}
                Some(_) => return Err(Violation("a frame lacks its end marker".into())),
            }
            let frame = self.buffer.split_to(end + 1).freeze();
            let (header, mut payload) =
                (&frame[LENGTHS..][..header_len], frame.slice(LENGTHS + header_len..end));
            // A payload keeps its whole buffer alive, so none may share one with a large header.
            if header_len > MAX_PAYLOAD {
                check_count(header)?;
                (payload, self.buffer) = (Bytes::copy_from_slice(&payload), self.buffer[..].into());
            }
            match minicbor::decode(header) {
                Ok(message) => return Ok(Some((message, payload))),
                Err(error) if error.is_unknown_variant() => {}
                Err(error) => return Err(Violation(error.to_string())),
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Event, ToHost};

    fn output(offset: u64) -> ToHost {
        ToHost::Event { channel: 1, event: Event::Output { stream: 0, offset } }
    }

    fn feed(decoder: &mut Decoder, bytes: &[u8]) -> Result<Vec<(ToHost, Bytes)>, Violation> {
        decoder.buffer().extend_from_slice(bytes);
        std::iter::from_fn(|| decoder.take().transpose()).collect()
    }

    #[test]
    fn a_cut_at_any_byte_gives_exactly_the_whole_frames_before_it() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut stream = [b"Welcome\n\0coffer", MAGIC].concat();
        let mut sent = Vec::new();
        for offset in 0..20 {
            let payload: Bytes = (0..random.usize(..40)).map(|_| random.u8(..)).collect();
            stream.extend(encode(&output(offset), &payload));
            sent.push(((output(offset), payload), stream.len()));
        }
        for cut in 0..=stream.len() {
            let mut decoder = Decoder::after_magic();
            let (before, after): (Vec<_>, Vec<_>) = sent.iter().cloned().partition(|(_, end)| *end <= cut);
            for (part, frames) in [(&stream[..cut], before), (&stream[cut..], after)] {
                let frames: Vec<_> = frames.into_iter().map(|(frame, _)| frame).collect();
                assert_eq!(feed(&mut decoder, part).unwrap(), frames, "cut at {cut}");
            }
        }
    }

    #[test]
    fn noise_is_kept_as_the_diagnosis_and_is_bounded() {
        let mut decoder = Decoder::after_magic();
        assert_eq!(feed(&mut decoder, b"exec failed").unwrap(), []);
        assert_eq!(decoder.noise(), b"exec failed");
        assert!(feed(&mut decoder, &[b'x'; MAX_NOISE]).is_err());
    }

    #[test]
    fn an_oversized_or_unterminated_frame_is_a_violation() {
        assert!(feed(&mut Decoder::default(), &[0xff; LENGTHS]).is_err());
        let mut frame = encode(&output(0), b"x");
        *frame.last_mut().unwrap() = 0;
        assert!(feed(&mut Decoder::default(), &frame).is_err());
    }

    #[test]
    fn messages_and_fields_of_a_later_release_are_skipped() {
        #[derive(Encode)]
        enum Later {
            #[n(1)]
            Pong {
                #[n(0)]
                clock_us: u64,
                #[n(1)]
                added: String,
            },
            #[n(99)]
            Added,
        }
        let pong = Later::Pong { clock_us: 7, added: "x".into() };
        let stream = [encode(&Later::Added, b"payload"), encode(&pong, b"")].concat();
        let frames = feed(&mut Decoder::default(), &stream).unwrap();
        assert_eq!(frames, [(ToHost::Pong { clock_us: 7 }, Bytes::new())]);
    }
}
