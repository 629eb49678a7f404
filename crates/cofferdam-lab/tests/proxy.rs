use std::io::{ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use cofferdam_lab::{Direction, Proxy, wait_until};

struct Bench {
    proxy: Proxy,
    upstream: UnixListener,
    _folder: tempfile::TempDir,
}

impl Bench {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let upstream = UnixListener::bind(folder.path().join("server")).unwrap();
        let proxy = Proxy::start(&folder.path().join("proxy"), &folder.path().join("server"));
        Self { proxy, upstream, _folder: folder }
    }

    /// The client's and the server's end of a new connection.
    fn connect(&self) -> (UnixStream, UnixStream) {
        let client = UnixStream::connect(self.proxy.path()).unwrap();
        let (server, _) = self.upstream.accept().unwrap();
        for end in [&client, &server] {
            end.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        }
        (client, server)
    }
}

fn read_to_end(stream: &UnixStream) -> String {
    std::io::read_to_string(stream).unwrap()
}

fn assert_passes(mut from: &UnixStream, mut to: &UnixStream, text: &str) {
    from.write_all(text.as_bytes()).unwrap();
    let mut received = vec![0; text.len()];
    to.read_exact(&mut received).unwrap();
    assert_eq!(received, text.as_bytes());
}

fn assert_open_and_silent(mut stream: &UnixStream) {
    stream.set_nonblocking(true).unwrap();
    assert_eq!(stream.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    stream.set_nonblocking(false).unwrap();
}

#[test]
fn a_reply_follows_a_half_close() {
    let bench = Bench::new();
    let (client, server) = bench.connect();
    assert_passes(&client, &server, "question");
    client.shutdown(Shutdown::Write).unwrap();
    assert_eq!(read_to_end(&server), "");
    assert_passes(&server, &client, "answer");
    drop(server);
    assert_eq!(read_to_end(&client), "");
    assert_eq!([Direction::ToServer, Direction::ToClient].map(|way| bench.proxy.bytes(way)), [8, 6]);
}

#[test]
fn cut_after_counts_over_all_connections_and_fires_once() {
    let bench = Bench::new();
    let (first_client, first_server) = bench.connect();
    let (second_client, mut second_server) = bench.connect();
    bench.proxy.cut_after(Direction::ToClient, 5);
    assert_passes(&first_client, &first_server, "the other direction");
    assert_passes(&first_server, &first_client, "abc");
    second_server.write_all(b"defgh").unwrap();
    assert_eq!(read_to_end(&second_client), "de");
    assert_eq!(read_to_end(&first_client), "");
    assert!(!bench.proxy.disarm());

    bench.proxy.cut_after(Direction::ToClient, 1);
    assert!(bench.proxy.disarm());
    let (client, server) = bench.connect();
    assert_passes(&server, &client, "whole");
}

#[test]
fn stalled_and_swallowed_connections_hang_until_the_proxy_goes() {
    let bench = Bench::new();
    let mut stalled = bench.connect();
    bench.proxy.stall();
    bench.proxy.swallow("/lost");
    let mut swallowed = bench.connect();
    stalled.0.write_all(b"GET / HTTP/1.1\r\n").unwrap();
    swallowed.0.write_all(b"GET /lost HTTP/1.1\r\n").unwrap();
    wait_until("both requests to be read", || bench.proxy.requests() == 2);
    bench.proxy.stop_swallowing();

    let (client, server) = bench.connect();
    assert_passes(&client, &server, "/lost");
    assert_open_and_silent(&stalled.1);
    assert_open_and_silent(&swallowed.1);
    drop(bench);
    assert_eq!(read_to_end(&stalled.1) + &read_to_end(&swallowed.1), "");
}

#[test]
fn a_freeze_delays_new_connections_and_loses_nothing() {
    let bench = Bench::new();
    bench.proxy.freeze();
    let (mut client, server) = bench.connect();
    client.write_all(b"GET / HTTP/1.1\r\n").unwrap();
    drop(client);
    wait_until("the request to be read", || bench.proxy.requests() == 1);
    assert_open_and_silent(&server);
    bench.proxy.thaw();
    assert_eq!(read_to_end(&server), "GET / HTTP/1.1\r\n");
}

#[test]
fn requests_count_once_wherever_they_are_split() {
    let bench = Bench::new();
    let (client, server) = bench.connect();
    let line = "GET /_ping HTTP/1.1\r\n";
    for split in 0..line.len() {
        assert_passes(&client, &server, &line[..split]);
        assert_passes(&client, &server, &line[split..]);
    }
    assert_eq!(bench.proxy.requests(), line.len() as u64);
}
