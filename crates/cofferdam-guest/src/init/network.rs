//! Interfaces: raising the loopback, cutting a pod off its network, finding out whether it is, and naming peers.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::net::{AddressFamily, SocketType};

use crate::system::{Context, read_table};

/// In the guest's folder. Its appearance is the sign to unplug, which set-up may have to precede.
const SIGN: &str = "unplug";
/// Inside a cluster an answer takes milliseconds.
const ANSWER: Duration = Duration::from_millis(700);

/// Takes every interface but the loopback down, in a container that has the capability and runs no command.
pub fn unplug(folder: &Path, has_gateway: bool) -> io::Result<i32> {
    while !folder.join(SIGN).exists() {
        std::thread::sleep(Duration::from_millis(10));
    }
    // If this fails, the guest says so to the gateway.
    let _ = has_gateway.then(|| super::divert::set(&[]));
    for mut interface in interfaces_up()? {
        interface.ifr_ifru.ifru_flags = flags_of(&interface) & !libc::IFF_UP as i16;
        control(libc::SIOCSIFFLAGS as _, &mut interface).context("take an interface down")?;
    }
    Ok(0)
}

/// Gives the sign, and prints `unplugged`; or else `open` with the first address that answers, or `silent`.
pub fn probe(folder: &Path, addresses: &[&str], name_servers: usize) -> io::Result<i32> {
    std::fs::write(folder.join(SIGN), "").context("write in its folder")?;
    let began = Instant::now();
    while !interfaces_up()?.is_empty() && began.elapsed() < Duration::from_millis(200) {
        std::thread::sleep(Duration::from_millis(5));
    }
    if interfaces_up()?.is_empty() {
        println!("unplugged");
        return Ok(0);
    }
    let resolvers = read_table("/etc/resolv.conf");
    let resolvers = resolvers
        .lines()
        .filter_map(|line| Some((line.strip_prefix("nameserver")?.trim().parse().ok()?, 53)));
    let given = addresses.iter().filter_map(|address| address.parse::<SocketAddr>().ok());
    let mut addresses = given.chain(resolvers.take(name_servers).map(|(ip, port)| SocketAddr::new(ip, port)));
    // A refusal may be a policy's, and may as well come from the other end. Only silence proves anything.
    let answers = |address: &SocketAddr| {
        TcpStream::connect_timeout(address, ANSWER)
            .map_or_else(|error| error.kind() == io::ErrorKind::ConnectionRefused, |_| true)
    };
    match addresses.find(|address| !address.ip().is_loopback() && answers(address)) {
        Some(address) => println!("open {address}"),
        None => println!("silent"),
    }
    Ok(0)
}

/// Puts these lines into `/etc/hosts`, in the place of those that it wrote last.
pub fn name_peers(lines: &[&str]) -> io::Result<i32> {
    const MARK: &str = " # peer";
    let table = read_table("/etc/hosts");
    let kept = table.lines().filter(|line| !line.ends_with(MARK)).map(|line| format!("{line}\n"));
    let text: String = kept.chain(lines.iter().map(|line| format!("{line}{MARK}\n"))).collect();
    // It is a mount, and cannot be replaced. Emptying it first would fail a lookup under way.
    let mut file = std::fs::File::options().write(true).open("/etc/hosts").context("open /etc/hosts")?;
    io::Write::write_all(&mut file, text.as_bytes())?;
    file.set_len(text.len() as u64)?;
    println!("named");
    Ok(0)
}

fn interfaces_up() -> io::Result<Vec<libc::ifreq>> {
    let table = std::fs::read_to_string("/proc/net/dev").context("list the interfaces")?;
    let mut found = Vec::new();
    for (name, _) in table.lines().filter_map(|line| line.split_once(':')) {
        let mut interface = named(name.trim());
        control(libc::SIOCGIFFLAGS as _, &mut interface).context("look at an interface")?;
        if i32::from(flags_of(&interface)) & (libc::IFF_UP | libc::IFF_LOOPBACK) == libc::IFF_UP {
            found.push(interface);
        }
    }
    Ok(found)
}

/// A new network namespace has its loopback interface down.
pub fn raise_loopback() -> io::Result<()> {
    let mut interface = named("lo");
    interface.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_LOOPBACK | libc::IFF_RUNNING) as _;
    control(libc::SIOCSIFFLAGS as _, &mut interface)
}

fn named(name: &str) -> libc::ifreq {
    // SAFETY: `ifreq` is plain data, for which all zeros is a valid value.
    let mut interface: libc::ifreq = unsafe { std::mem::zeroed() };
    let letters = interface.ifr_name.iter_mut().take(libc::IFNAMSIZ - 1);
    letters.zip(name.bytes()).for_each(|(letter, byte)| *letter = byte as _);
    interface
}

fn flags_of(interface: &libc::ifreq) -> i16 {
    // SAFETY: the whole union is initialized, and any bits are a valid number.
    unsafe { interface.ifr_ifru.ifru_flags }
}

fn control(request: u32, interface: &mut libc::ifreq) -> io::Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: both requests that are made here read or write one `ifreq`, which outlives the call.
    match unsafe { libc::ioctl(socket.as_raw_fd(), request as _, interface) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
