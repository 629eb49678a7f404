//! Passes plain HTTP requests on for as long as they have no body, so that their responses need not be parsed at all.

use std::io;

use cofferdam_protocol::tunnel::write_all;
use tokio::net::TcpStream;

use crate::client::Reader;

const LONGEST: usize = 16 << 10;
/// With any of these, more than a head may follow.
const NOT_SIMPLE: [&str; 3] = ["content-length", "transfer-encoding", "upgrade"];

#[derive(Debug, PartialEq)]
pub enum Head {
    /// How many bytes it took, its `Host`, and itself written anew, in a form that every server reads alike.
    Simple(usize, String, Vec<u8>),
    Incomplete,
    Other,
}

impl Head {
    pub fn read(bytes: &[u8]) -> Self {
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut request = httparse::Request::new(&mut headers);
        let length = match request.parse(bytes) {
            Ok(httparse::Status::Complete(length)) => length,
            Ok(httparse::Status::Partial) if bytes.len() < LONGEST => return Self::Incomplete,
            _ => return Self::Other,
        };
        let named = |name: &str| {
            Vec::from_iter(request.headers.iter().filter(|it| it.name.eq_ignore_ascii_case(name)))
        };
        match (request.method, request.path, request.version, &named("host")[..]) {
            (Some(method @ ("GET" | "HEAD")), Some(path), Some(version), [host])
                if path.starts_with('/') && NOT_SIMPLE.iter().all(|name| named(name).is_empty()) =>
            {
                let lines = request
                    .headers
                    .iter()
                    .flat_map(|it| [it.name.as_bytes(), b": ", it.value, b"\r\n"].concat());
                let head = format!("{method} {path} HTTP/1.{version}\r\n")
                    .into_bytes()
                    .into_iter()
                    .chain(lines)
                    .chain(*b"\r\n");
                Self::Simple(length, String::from_utf8_lossy(host.value).into(), head.collect())
            }
            _ => Self::Other,
        }
    }
}

/// Returns at the first other request, which is left unread.
pub async fn pass(
    client: &mut Reader,
    server: &TcpStream,
    is_allowed: impl Fn(&str) -> bool,
) -> io::Result<()> {
    loop {
        match Head::read(client.seen()) {
            Head::Simple(length, host, head) if is_allowed(&host) => {
                client.skip(length);
                write_all(server, &head).await?;
            }
            Head::Incomplete if client.look_further().await? => {}
            Head::Incomplete => {
                // The last response may still be under way.
                let _ = rustix::net::shutdown(server, rustix::net::Shutdown::Write);
                return std::future::pending().await;
            }
            _ => return Ok(()),
        }
    }
}
