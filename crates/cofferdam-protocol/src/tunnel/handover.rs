//! On a direct link the guest hands the gateway each connection's socket, which spares two copies of every byte.
//!
//! Sockets go only this way. One of the host's could be connected again, to anywhere.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags,
};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// A Unix socket that does not block.
pub struct Carrier(AsyncFd<OwnedFd>);

impl Carrier {
    pub fn new(socket: OwnedFd) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&socket, true)?;
        crate::wire::watch(socket, Interest::READABLE | Interest::WRITABLE).map(Self)
    }

    pub async fn send(&self, message: &[u8], descriptor: BorrowedFd<'_>) -> io::Result<()> {
        let send = |socket: &OwnedFd| {
            let (mut space, descriptors) =
                ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [descriptor]);
            let mut control = SendAncillaryBuffer::new(&mut space);
            control.push(SendAncillaryMessage::ScmRights(&descriptors));
            Ok(rustix::net::sendmsg(socket, &[IoSlice::new(message)], &mut control, SendFlags::empty())?)
        };
        self.0.async_io(Interest::WRITABLE, send).await.map(drop)
    }

    /// Something in between, such as a proxy, may have dropped the descriptor. End-of-file is an error.
    pub async fn receive(&self, at_most: usize) -> io::Result<(Vec<u8>, Option<OwnedFd>)> {
        let receive = |socket: &OwnedFd| {
            let (mut space, mut message) =
                ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], vec![0; at_most]);
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let parts = &mut [IoSliceMut::new(&mut message)];
            let length = rustix::net::recvmsg(socket.as_fd(), parts, &mut control, RecvFlags::empty())?.bytes;
            let descriptor = control.drain().find_map(|part| match part {
                RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
                _ => None,
            });
            descriptor.iter().try_for_each(|it| rustix::io::fcntl_setfd(it, rustix::io::FdFlags::CLOEXEC))?;
            message
                .get(..length)
                .filter(|_| length > 0)
                .map(|it| (it.into(), descriptor))
                .ok_or(io::ErrorKind::UnexpectedEof.into())
        };
        self.0.async_io(Interest::READABLE, receive).await
    }
}
