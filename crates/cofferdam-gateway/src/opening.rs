//! What a client's first bytes say of its protocol, and of the host that it asks for.

use std::io;

use crate::client::Reader;

use crate::hello::{Hello, Unread};

/// Well above a hello with post-quantum keys.
const LONGEST: usize = 32 << 10;

#[derive(Debug, PartialEq)]
pub enum Opening {
    Tls(Hello),
    /// It looks like TLS, and a server might find a name in it where this does not.
    BadTls,
    Http,
    Other,
}

impl Opening {
    /// Leaves the bytes to be read again, also if it is cancelled.
    pub async fn read(client: &mut Reader, is_web_port: bool) -> io::Result<Self> {
        loop {
            if let Some(opening) = Self::recognize(client.seen(), is_web_port) {
                return Ok(opening);
            }
            if client.seen().len() > LONGEST || !client.look_further().await? {
                return Ok(match client.seen() {
                    [] => Self::Other,
                    seen if looks_like_tls(seen) => Self::BadTls,
                    _ => Self::Http,
                });
            }
        }
    }

    /// `None` if more bytes are needed. On a web port, what is not known to be something else is held to HTTP.
    pub fn recognize(bytes: &[u8], is_web_port: bool) -> Option<Self> {
        if looks_like_tls(bytes) {
            return match Hello::read(bytes) {
                Ok(hello) => Some(Self::Tls(hello)),
                Err(Unread::Invalid) => Some(Self::BadTls),
                Err(Unread::Incomplete) => None,
            };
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
}

/// A record's type, and the first half of its version.
fn looks_like_tls(bytes: &[u8]) -> bool {
    matches!(bytes, [20..=23] | [20..=23, 3, ..])
}

#[cfg(test)]
mod tests {
    use super::*;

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
