//! Lets the commands that share a loopback find each other's servers in the Landlock tier, where
//! all sockets are in the host's network.
//!
//! Each command has a helper of its own, so the helpers keep their records in one directory.

use std::path::{Path, PathBuf};

use super::socket_tables;
use crate::file_tree::children;

/// The directory of records. It has an empty file `ASKED/ACTUAL-INODE` for each bound socket.
#[derive(Clone)]
pub struct SharedPorts(PathBuf);

impl SharedPorts {
    pub fn new(dir: &Path) -> Self {
        Self(dir.to_owned())
    }

    /// Returns the ports of the host on which these commands listen for `asked`. A port is left out
    /// if any other process listens on it, as may happen once a server has ended.
    pub fn actual_ports(&self, asked: u16) -> Vec<u16> {
        let dir = self.0.join(asked.to_string());
        let port_of = |record: PathBuf| {
            record
                .file_name()?
                .to_str()?
                .split_once('-')?
                .0
                .parse()
                .ok()
        };
        let mut ports: Vec<u16> = children(&dir).filter_map(port_of).collect();
        ports.sort_unstable();
        ports.dedup();
        ports.retain(|&port| {
            let mut inodes = socket_tables::listeners_on(port).peekable();
            inodes.peek().is_some()
                && inodes.all(|inode| dir.join(format!("{port}-{inode}")).exists())
        });
        ports
    }

    /// Whether one of the commands listens on what it knows as the port `asked`.
    pub fn has_listener(&self, asked: u16) -> bool {
        !self.actual_ports(asked).is_empty()
    }
}
