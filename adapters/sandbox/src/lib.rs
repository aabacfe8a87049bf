//! Runs shell commands with restricted access to files, the network and other processes.
//!
//! A [`Sandbox`] turns a [`SandboxCommand`] into a request for a *helper*, which is the same
//! program started again. The helper confines the command, runs it, and kills all of its processes
//! when the command exits or the supervisor (the calling process) goes away.
//!
//! There are three isolation tiers: user namespaces with a private file system and network,
//! Landlock with seccomp, and no isolation. [`probe`] finds the strongest one that works. The
//! `linux` directory contains the helper and the system calls behind the tiers.

mod clock;
mod command;
mod confinement;
mod disk_monitor;
pub mod disk_usage;
mod environment;
mod error;
mod etc_files;
pub mod file_tree;
mod helper_client;
mod helper_protocol;
mod host_program;
mod image;
mod network;
mod path_redirects;
mod pseudo_terminal;
mod refused_paths;
mod sandbox;
mod shared_loopback;
mod support;
mod symlinks;
mod temporary_dir;
mod toolchain_digests;
mod toolchain_discovery;
mod trace;
mod trace_filter;
mod visible_paths;
pub mod whiteout;

#[cfg(target_os = "linux")]
#[path = "linux/mod.rs"]
mod os;

pub use clock::ActiveInstant;
pub use command::{
    CommandInput, CommandResult, Limits, LoopbackService, Mount, Network, OutputStream,
    SandboxCommand, SandboxDir, Shell, ToolchainWrites,
};
pub use error::SandboxError;
pub use image::Image;
pub use os::{
    apparmor_profile, boot_id, current_exe_path, probe, return_freed_memory, run_helper_if_asked,
    trim_heap,
};
pub use pseudo_terminal::PseudoTerminal;
pub use sandbox::Sandbox;
pub use shared_loopback::SharedLoopback;
pub use support::{FeatureCheck, MissingFeature, SandboxSupport};
pub use symlinks::resolve_in_root;
pub use trace::{FileTrace, HostFiles, PathAccessKind, UsedFiles};
