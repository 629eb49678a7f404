//! The sandbox's own ports: whether one listens, and a connection to it as a job.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown};
use std::rc::Rc;

use crate::jobs::{Job, Phase, Readers, feed};
use cofferdam_protocol::{Failure, Reason, Status};

pub fn is_listening(port: u16) -> bool {
    const LISTEN: &str = "0A";
    let suffix = format!(":{port:04X}");
    let tables =
        ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().filter_map(|path| std::fs::read_to_string(path).ok());
    tables.into_iter().any(|table| {
        table.lines().any(|line| {
            let mut fields = line.split_ascii_whitespace();
            // Those at 127.77.0.0/16 are the guest's own, for allowed hosts.
            fields
                .nth(1)
                .is_some_and(|local| local.strip_suffix(&suffix).is_some_and(|at| !at.ends_with("4D7F")))
                && fields.nth(1) == Some(LISTEN)
        })
    })
}

/// The job's input goes to the port, and its output comes from there. Each direction ends by itself.
pub async fn connect(job: &Rc<Job>, port: u16) -> Result<(), Failure> {
    let addresses =
        [IpAddr::from(Ipv6Addr::LOCALHOST), Ipv4Addr::LOCALHOST.into()].map(|address| (address, port).into());
    let refused = |error| Failure::new(Reason::Io, format!("nothing listens on port {port}")).cause(error);
    let socket = tokio::net::TcpStream::connect(&addresses[..]).await.map_err(refused)?;
    let wired = socket.into_std().and_then(|socket| {
        socket.set_nodelay(true)?;
        let readers = Readers::start(job, [socket.try_clone()?.into()])?;
        Ok((feed(job, socket.try_clone()?.into())?, readers, socket))
    });
    let (feeding, readers, socket) = wired.map_err(|error| Failure::system("connect", error))?;
    job.update(|state| state.phase = Phase::Running);
    let inward = async {
        feeding.await;
        let _ = socket.shutdown(Shutdown::Write);
    };
    let outward = async {
        job.until(|state| state.open_streams == 0).await;
        readers.end(Status::Exited(0), 0);
    };
    tokio::select! {
        _ = async { tokio::join!(inward, outward) } => {}
        () = job.until(|state| state.cancelled) => readers.end(Status::Cancelled, 0),
    }
    let _ = socket.shutdown(Shutdown::Both);
    Ok(())
}
