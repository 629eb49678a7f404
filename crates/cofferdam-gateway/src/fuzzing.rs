//! Fuzz targets for what this crate and the tunnel parse by themselves. Each gives whether its input was well formed.

use cofferdam_api::spec::{Destination, Host, destination};
use cofferdam_protocol::Decoder;
use cofferdam_protocol::tunnel::{Tunnel, TunnelMessage};
use cofferdam_protocol::wire::Outbox;
use futures_util::FutureExt;

use crate::downloads::Head;
use crate::opening::Opening;
use crate::scrub::{Needles, Scrubber};
use crate::websocket::Frames;

const SECRET: &[u8] = b"sk-sk-secret-sk-";

/// An input is read as a client's first bytes, an allow-list, a body and a server's frames. Its first byte says how it is cut.
pub fn gateway(input: &[u8]) -> bool {
    let Some((size, input)) = input.split_first() else { return false };
    let (pieces, needles) = (input.chunks(usize::from(*size % 32) + 1), Needles::from([SECRET.into()]));
    let opening = Opening::recognize(input, true);
    assert!(opening != Some(Opening::Other) || input.trim_ascii_start().starts_with(b"SSH-2.0-"));
    if let Some(Opening::Tls(hello)) = &opening {
        rustls_finds_no_other_name(input, hello.name.as_deref());
    }
    if let Head::Simple(length, host, head) = Head::read(input) {
        assert!(length <= input.len() && Head::read(&head) == Head::Simple(head.len(), host, head.clone()));
    }
    str::from_utf8(input).into_iter().for_each(entries_keep_their_meaning);

    let mut scrubber = Scrubber::new(needles.clone());
    let mut body = Vec::from_iter(pieces.clone().flat_map(|piece| scrubber.push(piece)));
    body.extend(scrubber.flush());
    assert_eq!(body.len(), input.len());
    assert!(body.iter().zip(input).all(|(new, old)| new == old || *new == b'*'));
    for start in (0..input.len()).filter(|start| input[*start..].starts_with(SECRET)) {
        assert!(body[start + 3..start + SECRET.len()].iter().all(|byte| *byte == b'*'));
    }

    let mut frames = Frames::new(needles);
    let Ok(passed) = pieces.map(|piece| frames.push(piece)).collect::<Result<Vec<_>, _>>() else {
        return opening.is_some();
    };
    let passed = passed.concat();
    assert!(
        passed.len() <= input.len() && passed.iter().zip(input).all(|(new, old)| new == old || *new == b'*')
    );
    true
}

fn rustls_finds_no_other_name(mut input: &[u8], name: Option<&str>) {
    let mut acceptor = rustls::server::Acceptor::default();
    if let (Ok(_), Ok(Some(accepted))) = (acceptor.read_tls(&mut input), acceptor.accept())
        && let Some(theirs) = accepted.client_hello().server_name()
    {
        assert_eq!(name.map(str::to_ascii_lowercase).as_deref(), Some(theirs));
    }
}

fn entries_keep_their_meaning(text: &str) {
    if let Some(host) = Host::parse(text) {
        assert_eq!(Host::parse(&host.to_string()), Some(host));
    }
    for entry in destination::entries(text).unwrap_or_default() {
        assert_eq!(destination::entries(&entry).unwrap(), [entry.clone()].into());
        assert!(!Destination::all([&entry]).is_empty());
    }
}

/// An input is what a guest sends on a tunnel. Connections with even ids are read, and all are written to.
pub fn tunnel(input: &[u8]) -> bool {
    let (outbox, _writing) = Outbox::new(tokio::io::sink());
    let (tunnel, mut decoder, mut open) = (Tunnel::new(outbox), Decoder::default(), Vec::new());
    decoder.buffer().extend_from_slice(input);
    let (mut sent, mut received) = (0, 0);
    while let Ok(Some((message, payload))) = decoder.take::<TunnelMessage>() {
        sent += payload.len();
        match tunnel.take(message, payload) {
            Ok(Some(TunnelMessage::Open { id, .. })) => {
                open.extend(tunnel.connection(id).map(|connection| (id, connection)))
            }
            Ok(_) => {}
            Err(_) => break,
        }
        for (id, connection) in &mut open {
            let _ = tokio::io::AsyncWriteExt::write(&mut connection.writer, &[0; 9_000]).now_or_never();
            let read = (*id % 2 == 0).then(|| connection.reader.next().now_or_never()).flatten();
            received += read.and_then(Result::ok).map_or(0, |bytes| bytes.len());
        }
        assert!(received <= sent);
    }
    received > 0
}

#[cfg(test)]
#[path = "../../../.fuzz/replay.rs"]
mod replay;

#[test]
fn they_hold_on_their_seeds() {
    replay::replay("gateway", gateway);
    replay::replay("tunnel", tunnel);
}
