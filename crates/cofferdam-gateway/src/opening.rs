//! What a client's first bytes say of its protocol, and of the host that it asks for.

use std::io;

use cofferdam_protocol::tunnel::Reader;
use rustls::server::Acceptor;

/// Well above a hello with post-quantum keys.
const LONGEST: usize = 32 << 10;

#[derive(Debug, PartialEq)]
pub enum Opening {
    Tls {
        name: Option<String>,
        protocols: Vec<Vec<u8>>,
    },
    /// It looks like TLS, and a server might find a name in it where this does not.
    BadTls,
    Http,
    Other,
}

impl Opening {
    /// Leaves the bytes to be read again, also if it is cancelled.
    pub async fn read(client: &mut Reader, is_web_port: bool) -> io::Result<Self> {
        let mut seen = Peeked(client, Vec::new());
        loop {
            let more = seen.0.next().await?;
            seen.1.extend_from_slice(&more);
            match Self::recognize(&seen.1, is_web_port) {
                Some(opening) => return Ok(opening),
                None if seen.1.is_empty() => return Ok(Self::Other),
                None if more.is_empty() || seen.1.len() > LONGEST => {
                    return Ok(if looks_like_tls(&seen.1) { Self::BadTls } else { Self::Http });
                }
                None => {}
            }
        }
    }

    /// `None` if more bytes are needed. On a web port, what is not known to be something else is held to HTTP.
    pub fn recognize(bytes: &[u8], is_web_port: bool) -> Option<Self> {
        if looks_like_tls(bytes) {
            return Self::hello(bytes);
        }
        let line =
            memchr::memchr(b'\n', bytes.trim_ascii_start()).map(|end| &bytes.trim_ascii_start()[..end]);
        match line {
            Some(line) if memchr::memmem::find(line, b"HTTP/").is_some() => Some(Self::Http),
            Some(line) if is_web_port && !line.starts_with(b"SSH-2.0-") => Some(Self::Http),
            None if is_web_port || bytes.is_empty() => None,
            _ => Some(Self::Other),
        }
    }

    fn hello(mut bytes: &[u8]) -> Option<Self> {
        let mut acceptor = Acceptor::default();
        while !bytes.is_empty() {
            match acceptor.read_tls(&mut bytes).ok().and_then(|_| acceptor.accept().ok()) {
                Some(Some(accepted)) => {
                    let hello = accepted.client_hello();
                    let protocols = hello.alpn().into_iter().flatten().map(Vec::from).collect();
                    return Some(Self::Tls { name: hello.server_name().map(String::from), protocols });
                }
                Some(None) => {}
                None => return Some(Self::BadTls),
            }
        }
        None
    }
}

/// A record's type, and the first half of its version.
fn looks_like_tls(bytes: &[u8]) -> bool {
    matches!(bytes, [20..=23] | [20..=23, 3, ..])
}

struct Peeked<'a>(&'a mut Reader, Vec<u8>);

impl Drop for Peeked<'_> {
    fn drop(&mut self) {
        self.0.put_back(&self.1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hello() -> Vec<u8> {
        let config = cofferdam_api::tls::client_config(None).unwrap();
        let mut client = rustls::ClientConnection::new(config.into(), "a.test".try_into().unwrap()).unwrap();
        let mut bytes = Vec::new();
        client.write_tls(&mut bytes).unwrap();
        bytes
    }

    #[test]
    fn a_hello_gives_its_name_however_it_is_cut_into_records() {
        let (whole, expected) =
            (hello(), Opening::Tls { name: Some("a.test".into()), protocols: Vec::new() });
        let record = |part: &[u8]| [&[22, 3, 1, 0, part.len() as u8], part].concat();
        for bytes in [whole.clone(), whole[5..].chunks(7).flat_map(record).collect()] {
            assert_eq!(Opening::recognize(&bytes, false).as_ref(), Some(&expected));
            (0..bytes.len()).for_each(|cut| assert_eq!(Opening::recognize(&bytes[..cut], false), None));
        }
        let after_a_warning = [&[21, 3, 1, 0, 2, 1, 90], &whole[..]].concat();
        assert_eq!(Opening::recognize(&after_a_warning, false), Some(Opening::BadTls));
    }

    #[test]
    fn on_a_web_port_nothing_passes_unread_but_ssh() {
        for (bytes, on_web_port, elsewhere) in [
            (&b"GET / HTTP/1.1\r\n"[..], Some(Opening::Http), Some(Opening::Http)),
            (b"\r\nGET / HTTP/1.1\r\n", Some(Opening::Http), Some(Opening::Http)),
            (b"SSH-2.0- / HTTP/1.1\r\n", Some(Opening::Http), Some(Opening::Http)),
            (b"SSH-2.0-OpenSSH\r\n", Some(Opening::Other), Some(Opening::Other)),
            (b"GET key\r\n", Some(Opening::Http), Some(Opening::Other)),
            (b"GE", None, Some(Opening::Other)),
            (b"\x16\0\0\x01", None, Some(Opening::Other)),
        ] {
            assert_eq!(
                [true, false].map(|is_web| Opening::recognize(bytes, is_web)),
                [on_web_port, elsewhere]
            );
        }
    }
}
