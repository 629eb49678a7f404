//! Waiting for a port, and forwarding to it.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};

use cofferdam_lab::{Image, wait_until};

use crate::process::{Running, random_bytes};
use crate::world::{ALL, BOX, Backend, IMAGES, LINKS, World};

crate::cases! {
    ALL => [a_port_is_waited_for_and_forwarded_with_no_network],
    IMAGES => [a_server_may_close_its_half_first],
    LINKS => [a_forward_lives_through_a_cut_and_a_restart],
}

/// Echoes what each client sends, until that client has finished.
const ECHO: &str = "exec busybox nc -ll -p 7000 -e cat";

fn forward(world: &World, port: &str) -> (Running, String) {
    let mut running = world.spawn(&["forward", BOX, &format!("0:{port}"), "--json"]);
    let listening: serde_json::Value = serde_json::from_str(&running.line()).unwrap();
    let address = listening["address"].as_str().unwrap().to_owned();
    assert!(address.starts_with("127.0.0.1:"));
    (running, address)
}

fn echo(address: &str, message: &[u8]) -> std::io::Result<Vec<u8>> {
    let (client, mut answer) = (TcpStream::connect(address)?, Vec::new());
    std::thread::scope(|scope| {
        scope.spawn(|| (&client).write_all(message).and_then(|()| client.shutdown(Shutdown::Write)));
        (&client).read_to_end(&mut answer)
    })?;
    Ok(answer)
}

fn a_port_is_waited_for_and_forwarded_with_no_network(world: &World) {
    world.up(&[]);
    let (_forward, address) = forward(world, "7000");
    assert!(!echo(&address, b"too early").is_ok_and(|answer| !answer.is_empty()));
    let id = world.start(&[], &format!("until [ -e go ]; do sleep 0.02; done; {ECHO}"));
    assert_eq!(world.call("wait", &[&id, "--port", "7000", "--wait", "0.1"], "").json()["matched"], false);
    world.sh("touch go");
    assert_eq!(world.call("wait", &[&id, "--port", "7000"], "").json()["matched"], true);
    for size in [0, 1, 70_000, 6_000_000] {
        assert!(echo(&address, &random_bytes(size)).unwrap() == random_bytes(size));
    }
    world.cli(&["forward", BOX, "--json", &format!("{}:7000", &address[10..])]).error("io_error");
    world.cli(&["forward", BOX, "--json", "http"]).error("invalid_argument");
}

fn a_forward_lives_through_a_cut_and_a_restart(world: &World) {
    world.up(&["--service", ECHO, "--ready", "grep -q ':1B58 .* 0A ' /proc/net/tcp*"]);
    let (running, address) = forward(world, "7000");
    let (mut client, mut answer) = (TcpStream::connect(&address).unwrap(), [0; 3]);
    for message in [b"one", b"two", b"six"] {
        client.write_all(message).unwrap();
        client.read_exact(&mut answer).unwrap();
        // A forwarded connection outlives a cut of a server's link, but not one of the way to the server.
        let was_cut =
            if world.backend == Backend::Server { world.server().cut_links() } else { running.cut_link() };
        assert!(answer == *message && was_cut);
    }
    world.cli(&["stop", BOX]).ok();
    wait_until("an echo from the new boot", || echo(&address, b"back").is_ok_and(|answer| answer == b"back"));
    world.cli(&["rm", BOX]).ok();
    let _ = echo(&address, b"gone");
    assert_eq!(running.finish().status, 125);
}

fn a_server_may_close_its_half_first(world: &World) {
    const SERVER: &str = "import socket; c, _ = socket.create_server(('', 7000)).accept(); c.sendall(b'hi')
c.shutdown(socket.SHUT_WR); print(len(c.makefile('rb').read()))";
    world.try_up(Image::Debian, &[]).ok();
    let id = world.start(&["-e", &format!("SERVER={SERVER}")], r#"python3 -c "$SERVER""#);
    world.cli(&["wait", BOX, &id, "--port", "7000"]).ok();
    let (_forward, address) = forward(world, "7000");
    let (mut client, mut greeting) = (TcpStream::connect(address).unwrap(), String::new());
    client.read_to_string(&mut greeting).unwrap();
    client.write_all(&[0; 1_000]).and_then(|()| client.shutdown(Shutdown::Write)).unwrap();
    assert_eq!((greeting, world.cli(&["wait", BOX, &id]).ok()), ("hi".into(), "1000\n".into()));
}
