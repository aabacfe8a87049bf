//! Lets the commands that share a loopback find each other's servers in the Landlock tier, where
//! all sockets are in the host's network.
//!
//! Each command has a helper of its own, so the helpers keep their records in one directory.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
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

    /// Records that a command asked for the port `asked`, and that its socket with this inode is
    /// about to be bound to `actual`.
    pub fn record(&self, asked: u16, actual: u16, inode: u64) -> io::Result<()> {
        let dir = self.0.join(asked.to_string());
        fs::create_dir_all(&dir)?;
        File::create(dir.join(format!("{actual}-{inode}"))).map(drop)
    }

    /// Returns the port of the host on which one of the commands listens for `asked`. A port does
    /// not count if any other process listens on it, as may happen once a server has ended.
    pub fn actual_port(&self, asked: u16) -> Option<u16> {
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
        let ports: BTreeSet<u16> = children(&dir).filter_map(port_of).collect();
        ports.into_iter().find(|&port| {
            let mut inodes = socket_tables::listeners_on(port).peekable();
            inodes.peek().is_some()
                && inodes.all(|inode| dir.join(format!("{port}-{inode}")).exists())
        })
    }
}
