//! Runs commands in an unpacked image's file system instead of the host's.
//!
//! The image is the lowest layer of an overlay, so a command can write anywhere without changing
//! it. As with a toolchain, setup's writes are kept in its home, and those of other commands are
//! not.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use ropewalk_types::Digest;

use crate::command::{Network, SandboxCommand, Shell};
use crate::confinement::{self, CommandFiles};
use crate::environment::{Environment, Variables};
use crate::file_tree::children;
use crate::helper_protocol::{
    ImageLayers, MountSource, MountTable, OsText, ShellProgram, ToolchainDir,
};
use crate::os;
use crate::symlinks::resolve_in_root;
use crate::visible_paths::{MountKind, VisiblePaths};

/// What Docker uses for an image that sets no `PATH`.
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// Of the variables that commands usually inherit, these do not refer to the host's files.
const INHERITED: &[&str] = &["TERM", "TZ", "USER", "LOGNAME", "TAR_OPTIONS"];
/// The name under which writes to the image are kept, beside those to toolchains.
const STORE_NAME: &str = "IMAGE";
/// Starts a strict script in an image without bash. Older versions of dash have no `pipefail`.
const ENABLE_PIPEFAIL: &str = "if (set -o pipefail) 2>/dev/null; then set -o pipefail; else \
    echo 'warning: the shell of this image has no pipefail option' >&2; fi; ";

/// An unpacked image.
#[derive(Debug, Clone)]
pub struct Image {
    root: PathBuf,
    pub(crate) digest: Digest,
    variables: Variables,
    posix_shell: PathBuf,
    bash: Option<PathBuf>,
    /// Host files and directories that are added to the image, by the path at which they appear.
    pub(crate) host_paths: BTreeMap<PathBuf, PathBuf>,
}

impl Image {
    /// Describes the image whose files are in `root`. Returns `None` if it has no shell.
    pub fn new(root: PathBuf, digest: Digest, mut variables: Variables) -> Option<Self> {
        variables
            .entry("PATH".into())
            .or_insert_with(|| DEFAULT_PATH.into());
        let mut image = Self {
            root,
            digest,
            variables,
            posix_shell: PathBuf::new(),
            bash: None,
            host_paths: BTreeMap::new(),
        };
        image.bash = image.find_program("bash".as_ref());
        image.posix_shell = image.find_program("sh".as_ref()).or(image.bash.clone())?;
        Some(image)
    }

    /// Returns the path at which commands in the image find the program `name`, if it has one.
    pub fn find_program(&self, name: &Path) -> Option<PathBuf> {
        let on_path = std::env::split_paths(&self.variables[OsStr::new("PATH")]);
        let dirs = ["/bin".into(), "/usr/bin".into()]
            .into_iter()
            .chain(on_path);
        dirs.map(|dir: PathBuf| dir.join(name)).find(|path| {
            path.is_absolute() && self.on_host(path).is_some_and(|real| real.is_file())
        })
    }

    /// Returns where a path of the image is on the host. The file need not exist.
    pub(crate) fn on_host(&self, path: &Path) -> Option<PathBuf> {
        resolve_in_root(&self.root, path).ok()
    }

    /// Returns the path without symlinks at which the image lacks `path`, or `None` if it has it.
    pub(crate) fn missing_at(&self, path: &Path) -> Option<PathBuf> {
        let real = self.on_host(path).filter(|real| !real.exists())?;
        Some(Path::new("/").join(real.strip_prefix(&self.root).ok()?))
    }

    /// Appends a directory to the image's `PATH`.
    pub(crate) fn append_to_path(&mut self, dir: &str) {
        let path = self.variables.entry("PATH".into()).or_default();
        path.push(":");
        path.push(dir);
    }

    /// Returns the host paths that every command in an image may read.
    pub(crate) fn visible_paths(environment: &Environment) -> VisiblePaths {
        let mut visible = VisiblePaths::default();
        for dir in os::SYSTEM_DIRS
            .iter()
            .filter(|dir| dir.starts_with("/sys/"))
        {
            visible.expose(Path::new(dir), MountKind::System);
        }
        // The credentials that pulled the image stay hidden even under a grant of the whole home.
        let in_home = environment.home.as_ref().map(|home| home.join(".docker"));
        let docker_dirs = in_home
            .as_deref()
            .into_iter()
            .chain(environment.path("DOCKER_CONFIG"));
        visible
            .secrets
            .extend(docker_dirs.flat_map(|dir| dir.join("config.json").canonicalize()));
        visible
    }

    /// Returns the variables that every command in the image gets.
    pub(crate) fn base_variables(&self, environment: &Environment) -> Variables {
        let mut variables = environment.base();
        variables.retain(|name, _| INHERITED.iter().any(|inherited| name == inherited));
        variables.extend(self.variables.clone());
        variables
    }

    /// Returns the image's shell for a command, and the script to give it.
    pub(crate) fn shell_and_script(&self, command: &SandboxCommand) -> (ShellProgram, String) {
        let (program, options, prefix): (_, &[&str], _) = match (command.shell, &self.bash) {
            (Shell::Posix, _) => (&self.posix_shell, &[], ""),
            (Shell::Strict, Some(bash)) => (bash, &["-eo", "pipefail"], ""),
            (Shell::Strict, None) => (&self.posix_shell, &["-e"], ENABLE_PIPEFAIL),
        };
        let shell = ShellProgram {
            program: OsText::new(program),
            options: options.iter().map(ToString::to_string).collect(),
        };
        (shell, format!("{prefix}{}", command.script))
    }

    /// Makes the image the root of a command's file system.
    pub(crate) fn add_to(
        &self,
        table: &mut MountTable,
        command: &SandboxCommand,
        home_at: &Path,
        files: &CommandFiles,
    ) {
        let (earlier, kept) = confinement::toolchain_layers(command, STORE_NAME);
        let discarded = || {
            let dir = ToolchainDir {
                home: OsText::new(&command.temporary),
                inner: OsText::new("image"),
            };
            (dir, OsText::new(command.temporary.join("image-work")))
        };
        table.image = Some(ImageLayers {
            dir: OsText::new(&self.root),
            earlier,
            upper: kept.unwrap_or_else(discarded),
        });

        let mut mounts: BTreeMap<PathBuf, MountSource> = table
            .mounts
            .drain(..)
            .map(|(at, source)| (at.to_path_buf(), source))
            .collect();
        if let Some(home) = mounts.get_mut(home_at) {
            self.add_home_files(home, home_at, command);
        }
        // An image leaves these files to the container runtime.
        let resolver = (command.network == Network::Everything).then_some(os::RESOLVER_SETTINGS);
        let from_host = resolver
            .into_iter()
            .chain(["/etc/hosts"])
            .map(Path::new)
            .filter(|path| path.is_file());
        let added = from_host
            .map(|path| (path, path))
            .chain(
                files
                    .replaced
                    .iter()
                    .map(|file| (file.at, file.source.as_path())),
            )
            .chain(
                self.host_paths
                    .iter()
                    .map(|(at, source)| (at.as_path(), source.as_path())),
            );
        for (at, source) in added {
            let mount = if source.is_dir() {
                MountSource::ReadOnly
            } else {
                MountSource::File
            };
            mounts.insert(at.to_owned(), mount(OsText::new(source)));
        }
        table.mounts = mounts
            .into_iter()
            .map(|(at, source)| (OsText::new(at), source))
            .collect();
    }

    /// Many images install tools in `/root`, which the private home would hide from root. So what
    /// the image has there becomes the home's lowest layer.
    fn add_home_files(&self, home: &mut MountSource, home_at: &Path, command: &SandboxCommand) {
        let Some(in_image) = self
            .on_host(home_at)
            .filter(|dir| children(dir).next().is_some())
        else {
            return;
        };
        let work = command.temporary.join("home-work");
        match home {
            MountSource::Overlay { lower, .. } => lower.push(OsText::new(in_image)),
            MountSource::Writable(upper) if fs::create_dir(&work).is_ok() => {
                *home = MountSource::Overlay {
                    lower: vec![OsText::new(in_image)],
                    upper: upper.clone(),
                    work: OsText::new(work),
                };
            }
            _ => {}
        }
    }
}
