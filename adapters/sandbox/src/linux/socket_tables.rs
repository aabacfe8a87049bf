//! Reads the kernel's tables of sockets, through netlink or from `/proc/net`.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};

use rustix::net::{AddressFamily, SocketFlags, SocketType, netlink};

/// Returns the inodes of the sockets that listen on a TCP port.
///
/// Reading a table in `/proc` takes milliseconds, because the kernel walks all of its buckets for
/// connections. So the tables are read only where the kernel does not answer through netlink.
pub fn listeners_on(port: u16) -> impl Iterator<Item = String> {
    let families = [
        (libc::AF_INET, "/proc/net/tcp"),
        (libc::AF_INET6, "/proc/net/tcp6"),
    ];
    families.into_iter().flat_map(move |(family, table)| {
        query_listeners(family as u8, port).unwrap_or_else(|| {
            let table = File::open(table).into_iter();
            table.flat_map(|table| listeners_in(table, port)).collect()
        })
    })
}

/// Asks for one address family's listeners on a port, as sock_diag(7) describes. Returns `None` if
/// the kernel gives no complete answer.
fn query_listeners(family: u8, port: u16) -> Option<Vec<String>> {
    const SOCK_DIAG_BY_FAMILY: u16 = 20;
    const LISTENING_STATE: u32 = 1 << 10;
    const HEADER_BYTES: usize = size_of::<libc::nlmsghdr>();
    const REQUEST_BYTES: usize = HEADER_BYTES + 56;
    // These are the offsets of the local port and of the inode in an `inet_diag_msg`.
    const PORT: usize = 4;
    const INODE: usize = 68;

    // The request is an `nlmsghdr` and an `inet_diag_req_v2`, whose remaining fields are zero.
    let mut request = [
        &(REQUEST_BYTES as u32).to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &((libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16).to_ne_bytes(),
        &[0; 8],
        &[family, libc::IPPROTO_TCP as u8, 0, 0],
        &LISTENING_STATE.to_ne_bytes(),
        &port.to_be_bytes(),
    ]
    .concat();
    request.resize(REQUEST_BYTES, 0);
    let socket = rustix::net::socket_with(
        AddressFamily::NETLINK,
        SocketType::DGRAM,
        SocketFlags::CLOEXEC,
        Some(netlink::SOCK_DIAG),
    )
    .ok()?;
    rustix::io::write(&socket, &request).ok()?;

    let number_at = |bytes: &[u8], offset: usize| {
        Some(u32::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?))
    };
    let mut inodes = Vec::new();
    // The kernel sends no larger datagram than this.
    let mut buffer = vec![0; 32 << 10];
    loop {
        let received = rustix::io::read(&socket, &mut buffer[..]).ok()?;
        let mut messages = &buffer[..received];
        while !messages.is_empty() {
            let length = number_at(messages, 0)? as usize;
            let body = messages.get(HEADER_BYTES..length)?;
            let kind = u16::from_ne_bytes([messages[4], messages[5]]);
            if kind != SOCK_DIAG_BY_FAMILY {
                // The last message has an error number, which is zero after a complete answer.
                let is_done = i32::from(kind) == libc::NLMSG_DONE && number_at(body, 0)? == 0;
                return is_done.then_some(inodes);
            }
            if body.get(PORT..PORT + 2)? == port.to_be_bytes() {
                inodes.push(number_at(body, INODE)?.to_string());
            }
            messages = messages.get(length.next_multiple_of(4)..)?;
        }
    }
}

/// Returns the inodes of the sockets that listen on a port, according to one table of TCP sockets.
pub fn listeners_in(table: impl Read, port: u16) -> impl Iterator<Item = String> {
    const LISTENING: &str = "0A";
    let suffix = format!(":{port:04X}");
    // The kernel lists listening sockets first, so the rest of the table need not be read.
    // Column 1 is the local address, column 3 the state, and column 9 the inode.
    rows(table)
        .take_while(|row| row.get(3).is_some_and(|state| state == LISTENING))
        .filter(move |row| row[1].ends_with(&suffix))
        .filter_map(|row| row.into_iter().nth(9))
}

/// Splits a table into rows of columns, without its header.
pub fn rows(table: impl Read) -> impl Iterator<Item = Vec<String>> {
    let lines = BufReader::new(table).split(b'\n').skip(1);
    let words = |line: Vec<u8>| {
        String::from_utf8_lossy(&line)
            .split_whitespace()
            .map(str::to_owned)
            .collect()
    };
    lines.map_while(Result::ok).map(words)
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn netlink_and_proc_both_list_a_listener_and_none_of_its_connections() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let _client = TcpStream::connect(address).unwrap();
        let _accepted = listener.accept().unwrap();
        let expected = [rustix::fs::fstat(&listener).unwrap().st_ino.to_string()];

        let table = File::open("/proc/net/tcp").unwrap();
        assert_eq!(
            Vec::from_iter(listeners_in(table, address.port())),
            expected
        );
        let queried = query_listeners(libc::AF_INET as u8, address.port());
        assert_eq!(queried.expect("the kernel has sock_diag"), expected);
    }
}
