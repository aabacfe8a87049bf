//! Gives a command in the Landlock tier UDP sockets that can neither send nor receive.
//!
//! The broker cannot see where a datagram goes, so none may be sent. Yet some programs do not start
//! without a UDP socket: Gradle binds one, and Java lists the network interfaces through one.

use std::os::fd::AsFd;

use rustix::io::Errno;
use rustix::net::{AddressFamily, Shutdown, SocketFlags, SocketType};

use super::suspended_call::{Reply, SuspendedCall};
use super::sys;

/// Handles a call to `socket` that asks for a UDP socket.
pub fn create_disabled(call: &SuspendedCall) -> Result<Reply, Errno> {
    let [family, kind, ..] = call.arguments();
    let asked = SocketFlags::from_bits_retain(kind as u32);
    let flags = (asked & SocketFlags::NONBLOCK) | SocketFlags::CLOEXEC;
    let family = AddressFamily::from_raw(family as u16);
    let socket = rustix::net::socket_with(family, SocketType::DGRAM, flags, None)?;
    // Linux reports that the socket is not connected, but still makes every later send fail.
    match rustix::net::shutdown(&socket, Shutdown::Write) {
        Ok(()) | Err(Errno::NOTCONN) => {}
        Err(error) => return Err(error),
    }
    sys::drop_all_packets(socket.as_fd()).map_err(|_| Errno::ACCESS)?;
    let added = call.add_descriptor(&socket, None, asked.contains(SocketFlags::CLOEXEC))?;
    Ok(Reply::Value(added))
}
