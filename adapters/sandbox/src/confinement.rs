//! Translates a command's directories and the visible host paths into what the helper enforces: a
//! mount table in the namespace tier, or rules in the Landlock tier.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::command::{SandboxCommand, SandboxDir, ToolchainWrites};
use crate::etc_files::ReplacedFile;
use crate::file_tree::children;
use crate::helper_protocol::{LandlockRules, MountSource, MountTable, OsText, ToolchainDir};
use crate::symlinks::resolve;
use crate::temporary_dir::TemporaryDir;
use crate::visible_paths::{MountKind, VisiblePaths};

/// Where the exchange directory is mounted in the namespace tier.
pub const EXCHANGE_AT: &str = "/run/ropewalk/exchange";

/// Returns the directory in a home that keeps the writes to the toolchain named by `variable`.
pub fn toolchain_store(variable: &str) -> PathBuf {
    Path::new(".toolchains").join(variable)
}

/// The files that the sandbox has made for one command.
pub struct CommandFiles {
    /// The command's `$TMPDIR`.
    pub temporary: TemporaryDir,
    pub replaced: Vec<ReplacedFile>,
}

/// Builds the file system of a command in the namespace tier.
pub fn mount_table(
    command: &SandboxCommand,
    visible: &VisiblePaths,
    hidden: &[PathBuf],
    home_at: &Path,
    files: &CommandFiles,
) -> MountTable {
    // A file can be replaced only if it exists, because `/etc` is read-only.
    let replaced: Vec<_> = (files.replaced.iter())
        .map(|file| (resolve(file.at), &file.source))
        .filter(|(at, _)| at.exists)
        .collect();
    let mut mounts: BTreeMap<&Path, MountSource> = BTreeMap::new();
    for (path, mount_kind) in &visible.exposed {
        let source = match mount_kind {
            MountKind::System => MountSource::System,
            MountKind::ReadOnlyNoSockets => MountSource::ReadOnlyNoSockets,
            MountKind::Toolchain(variable) => {
                let (earlier, kept) = toolchain_layers(command, variable);
                MountSource::Toolchain { earlier, kept }
            }
        };
        mounts.insert(path, source);
    }
    for (at, source) in &replaced {
        mounts.insert(&at.path, MountSource::File(OsText::new(source)));
    }
    mounts.insert(home_at, mount_source(&command.home));
    mounts.insert(&command.worktree_at, mount_source(&command.worktree));
    mounts.extend(
        command
            .mounts
            .iter()
            .map(|mount| (mount.at.as_path(), mount_source(&mount.dir))),
    );
    if let Some(exchange) = &command.exchange {
        mounts.insert(
            Path::new(EXCHANGE_AT),
            MountSource::Writable(OsText::new(exchange)),
        );
    }

    let exposes_host = |mounts: &BTreeMap<&Path, MountSource>, path: &Path| {
        let nearest = path.ancestors().find_map(|dir| mounts.get(dir));
        matches!(
            nearest,
            Some(
                MountSource::System
                    | MountSource::ReadOnlyNoSockets
                    | MountSource::Toolchain { .. }
            )
        )
    };
    // A secret has to be covered only where a mount from the host would expose it.
    for path in hidden.iter().chain(&visible.secrets) {
        if exposes_host(&mounts, path) {
            mounts.insert(path, MountSource::Empty);
        }
    }
    // A symlink has to be recreated only where no mount from the host contains it.
    for (path, target) in &visible.links {
        if !exposes_host(&mounts, path) {
            mounts
                .entry(path)
                .or_insert_with(|| MountSource::Symlink(OsText::new(target)));
        }
    }
    let protect = command
        .protect
        .iter()
        .map(|path| command.worktree_at.join(OsStr::from_bytes(path.as_bytes())));
    MountTable {
        image: None,
        temporary: OsText::new(&files.temporary.path),
        mounts: mounts
            .into_iter()
            .map(|(at, source)| (OsText::new(at), source))
            .collect(),
        protect: protect.map(OsText::new).collect(),
    }
}

fn mount_source(dir: &SandboxDir) -> MountSource {
    match dir {
        SandboxDir::Writable(path) => MountSource::Writable(OsText::new(path)),
        SandboxDir::ReadOnly(path) if path.is_file() => MountSource::File(OsText::new(path)),
        SandboxDir::ReadOnly(path) => MountSource::ReadOnly(OsText::new(path)),
        SandboxDir::Overlay { lower, upper, work } => MountSource::Overlay {
            lower: lower.iter().map(OsText::new).collect(),
            upper: OsText::new(upper),
            work: OsText::new(work),
        },
    }
}

/// Returns the fields of a [`MountSource::Toolchain`].
pub fn toolchain_layers(
    command: &SandboxCommand,
    variable: &str,
) -> (Vec<ToolchainDir>, Option<(ToolchainDir, OsText)>) {
    let store = |home: &Path| ToolchainDir {
        home: OsText::new(home),
        inner: OsText::new(toolchain_store(variable)),
    };
    let mut earlier = vec![store(command.home.host_path())];
    if let SandboxDir::Overlay { lower, .. } = &command.home {
        earlier.extend(lower.iter().map(|layer| store(layer)));
    }
    let kept = match command.toolchain_writes {
        ToolchainWrites::Kept => Some((
            earlier.remove(0),
            OsText::new(command.temporary.join(variable)),
        )),
        ToolchainWrites::Discarded => None,
    };
    (earlier, kept)
}

/// Builds the rules of a command in the Landlock tier.
pub fn landlock_rules(
    command: &SandboxCommand,
    visible: &VisiblePaths,
    hidden: &[PathBuf],
    user_home: Option<&Path>,
    files: &CommandFiles,
) -> LandlockRules {
    let mut rules = LandlockRules {
        list: Vec::new(),
        read: Vec::new(),
        write: command.writable_dirs().map(OsText::new).collect(),
        redirects: Vec::new(),
    };
    rules.write.push(OsText::new(&files.temporary.path));
    rules
        .read
        .extend(command.dirs().map(|dir| OsText::new(dir.host_path())));
    for (path, mount_kind) in &visible.exposed {
        let home = user_home.filter(|_| *mount_kind == MountKind::System);
        let hidden: Vec<&Path> = hidden.iter().map(PathBuf::as_path).chain(home).collect();
        if !hidden.iter().any(|inner| inner.starts_with(path)) {
            rules.list.push(OsText::new(path));
        }
        let secrets = visible.secrets.iter().map(PathBuf::as_path);
        allow_except(
            path,
            &hidden.into_iter().chain(secrets).collect::<Vec<_>>(),
            &mut rules.read,
        );
    }
    rules
}

/// Allows everything under `path` except `excluded`. A Landlock rule covers a whole tree, so a
/// directory that contains an excluded path needs one rule for each of its other entries.
fn allow_except(path: &Path, excluded: &[&Path], allowed: &mut Vec<OsText>) {
    let excluded: Vec<&Path> = excluded
        .iter()
        .copied()
        .filter(|excluded_path| excluded_path.starts_with(path))
        .collect();
    if excluded.is_empty() {
        allowed.push(OsText::new(path));
    } else if !excluded.contains(&path) {
        for child in children(path).filter(|child| !child.is_symlink()) {
            allow_except(&child, &excluded, allowed);
        }
    }
}
