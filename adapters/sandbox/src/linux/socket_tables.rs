//! Reads the kernel's tables of sockets in `/proc/net`.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};

/// Returns the inodes of the sockets that listen on a TCP port.
pub fn listeners_on(port: u16) -> impl Iterator<Item = String> {
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"]
        .into_iter()
        .flat_map(File::open);
    tables.flat_map(move |table| listeners_in(table, port))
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
