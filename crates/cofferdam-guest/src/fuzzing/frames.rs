//! Each input is read as a stream, and also as one header, whose length a change then need not keep right.

use std::io::Read;

use bytes::Bytes;
use minicbor::{Decode, Encode};

use cofferdam_protocol::transfer::{Receiver, Sender};
use cofferdam_protocol::*;

trait Message: Encode<()> + for<'b> Decode<'b, ()> {}

impl<T: Encode<()> + for<'b> Decode<'b, ()>> Message for T {}

pub fn host_frames(input: &[u8]) -> bool {
    if let Ok(Picture { view, .. }) = from_bytes(input) {
        view.to_screen(view.to_image((i32::MAX, i32::MIN)));
    }
    is_stable::<Picture>(input)
        | is_stable::<Vec<FoundWindow>>(input)
        | is_stable::<Vec<FoundDisplay>>(input)
        | is_stable::<ToHost>(input)
        | splits_alike::<ToHost>(Decoder::after_magic, input)
}

pub fn guest_frames(input: &[u8]) -> bool {
    is_stable::<Settings>(input)
        | is_stable::<LocalPlan>(input)
        | is_stable::<ToGuest>(input)
        | splits_alike::<ToGuest>(Decoder::default, input)
}

pub fn transfer(input: &[u8]) -> bool {
    let mut receiver = Receiver::new(input);
    while let Ok(entry) = receiver.receive_entry() {
        let Some(entry) = entry else { continue };
        let name = String::from_utf8_lossy(&entry.name);
        assert_eq!(std::path::Path::new(&*name).file_name(), Some(name.as_ref().as_ref()), "not one name");
        assert!((0..1_000_000_000).contains(&entry.times().last_modification.tv_nsec));
        if entry.kind == Kind::File && receiver.receive_content(|_| Ok(())).is_err() {
            break;
        }
    }
    damage_is_never_content(input);
    is_stable::<Piece>(input) | splits_alike::<Piece>(Decoder::default, input)
}

/// The input arrives whole as a content. With one byte of the stream changed it does so too, or is refused.
fn damage_is_never_content(content: &[u8]) {
    let [high, low, flip, ..] = *content else { return };
    let mut stream = Vec::new();
    let mut sender = Sender::new(&mut stream);
    let (first, second) = content.split_at(usize::from(low) % content.len());
    sender.send_content(first.chain(second), "".as_ref()).unwrap();
    sender.finish(&Piece::Done(Summary::default())).unwrap();
    let receive = |stream: &[u8]| {
        let mut received = Vec::new();
        let tally = Receiver::new(stream).receive_content(|data| {
            received.extend_from_slice(data);
            Ok(())
        });
        tally.ok().map(|_| received)
    };
    assert_eq!(receive(&stream).as_deref(), Some(content));
    let at = usize::from(u16::from_be_bytes([high, low])) % stream.len();
    stream[at] ^= flip;
    assert!(receive(&stream).is_none_or(|received| received == content), "damage at {at} went unseen");
}

/// What decodes comes back from a frame as the same value, with its payload.
fn is_stable<T: Message>(header: &[u8]) -> bool {
    let Ok(value) = from_bytes::<T>(header) else { return false };
    let sent = (to_bytes(&value), Bytes::copy_from_slice(header));
    assert_eq!(read::<T>(Decoder::default(), [&encode(&value, header)[..]]), (vec![sent], None));
    true
}

/// However a stream is split, it gives the same messages and the same violation.
fn splits_alike<T: Message>(decoder: fn() -> Decoder, stream: &[u8]) -> bool {
    let whole = read::<T>(decoder(), [stream]);
    let size = 1 + usize::from(stream.last().copied().unwrap_or_default());
    for size in [1, size] {
        assert_eq!(read::<T>(decoder(), stream.chunks(size)), whole, "in pieces of {size}");
    }
    !whole.0.is_empty()
}

/// Messages are compared as they encode, since one may hold a NaN.
fn read<'a, T: Message>(
    mut decoder: Decoder,
    pieces: impl IntoIterator<Item = &'a [u8]>,
) -> (Vec<(Vec<u8>, Bytes)>, Option<Violation>) {
    let mut messages = Vec::new();
    for piece in pieces {
        let buffer = decoder.buffer();
        assert!(buffer.capacity() <= 2 * (MAX_HEADER + MAX_PAYLOAD), "a claimed length was believed");
        buffer.extend_from_slice(piece);
        while let Some(frame) = decoder.take::<T>().transpose() {
            match frame {
                Ok((message, payload)) => messages.push((to_bytes(&message), payload)),
                Err(violation) => return (messages, Some(violation)),
            }
        }
    }
    (messages, None)
}
