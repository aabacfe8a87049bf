//! Builds and enforces the Landlock rules for files, signals and abstract sockets.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use landlock::{
    ABI, Access, AccessFs, PathBeneath, Ruleset, RulesetAttr, RulesetCreated, RulesetCreatedAttr,
    RulesetError, RulesetStatus, Scope, path_beneath_rules,
};

use super::{DEVICES, sys};
use crate::helper_protocol::{LandlockRules, OsText};

/// Under a Landlock older than this version (Linux 6.2), a command could truncate any file that the
/// user owns.
pub const OLDEST_VERSION: i64 = 3;
/// From this version (Linux 6.12) on, Landlock can confine signals and abstract sockets.
const SCOPES_VERSION: i64 = 6;
/// The newest features that are requested. An older kernel enforces those that it knows.
const WANTED_ABI: ABI = ABI::V9;

/// Whether this kernel's Landlock can confine signals and abstract sockets.
pub fn has_scopes() -> bool {
    sys::landlock_version().is_ok_and(|version| version >= SCOPES_VERSION)
}

/// Builds the rules of one command. The command may open its `terminal` again, as `/dev/stderr`
/// does.
pub fn ruleset(rules: &LandlockRules, terminal: Option<OwnedFd>) -> io::Result<RulesetCreated> {
    if !sys::landlock_version().is_ok_and(|version| version >= OLDEST_VERSION) {
        return Err(io::Error::other(
            "this kernel's Landlock is missing or too old",
        ));
    }
    fn paths(texts: &[OsText]) -> impl Iterator<Item = &Path> {
        texts.iter().map(|text| &**text)
    }
    let all = AccessFs::from_all(WANTED_ABI);
    let read = AccessFs::from_read(WANTED_ABI);
    let use_terminal = AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::IoctlDev;
    let terminal = terminal.map(|file| Ok::<_, RulesetError>(PathBeneath::new(file, use_terminal)));
    let build = || {
        Ruleset::default()
            .handle_access(all)?
            .scope(Scope::from_all(WANTED_ABI))?
            .create()?
            .add_rules(path_beneath_rules(
                paths(&rules.list).filter(|path| path.is_dir()),
                AccessFs::ReadDir,
            ))?
            .add_rules(path_beneath_rules(
                paths(&rules.read).chain([Path::new("/proc")]),
                read,
            ))?
            .add_rules(path_beneath_rules(
                DEVICES,
                AccessFs::ReadFile | AccessFs::WriteFile,
            ))?
            .add_rules(path_beneath_rules(["/dev/tty", "/dev/ptmx"], use_terminal))?
            .add_rules(terminal)?
            .add_rules(path_beneath_rules(paths(&rules.write), all))
    };
    build().map_err(io::Error::other)
}

/// Restricts the calling thread, and fails if the kernel enforces none of the rules.
pub fn enforce(ruleset: RulesetCreated) -> io::Result<()> {
    match ruleset.restrict_self().map_err(io::Error::other)?.ruleset {
        RulesetStatus::NotEnforced => Err(io::ErrorKind::Unsupported.into()),
        _ => Ok(()),
    }
}

/// Blocks connections to the host's abstract sockets, where the kernel can. They belong to the
/// network namespace, so a command that shares the host's network could otherwise reach them.
pub fn hide_abstract_sockets() -> io::Result<()> {
    if !has_scopes() {
        return Ok(());
    }
    enforce(
        Ruleset::default()
            .scope(Scope::AbstractUnixSocket)
            .and_then(Ruleset::create)
            .map_err(io::Error::other)?,
    )
}
