//! Builds the helper's request for a command: its variables, its shell and what it may see.

use std::path::{Path, PathBuf};

use ropewalk_types::Isolation;

use super::Sandbox;
use crate::command::{CommandInput, Network, SandboxCommand, Shell, ToolchainWrites};
use crate::confinement::CommandFiles;
use crate::environment::{CERTIFICATES, PROXIES, PROXY_EXCEPTIONS, Variables};
use crate::helper_protocol::{Confinement, HelperRequest, LandlockRules, OsText, ShellProgram};
use crate::network::Listeners;
use crate::path_redirects::RedirectSources;
use crate::shared_loopback::SharedLoopback;
use crate::temporary_dir::SYSTEM_TEMPORARY;
use crate::visible_paths::{MountKind, VisiblePaths};
use crate::{confinement, os, toolchain_discovery};

impl Sandbox {
    pub(super) fn helper_request(
        &self,
        command: &SandboxCommand,
        listeners: &Listeners,
        files: &CommandFiles,
    ) -> HelperRequest {
        let home_at = self.home_at(command);
        let hidden = self.hidden_paths(command);
        let visible = self.visible_paths_for(command, &hidden);
        let mut variables = self.variables(command, &visible, home_at, &files.temporary.path);
        variables.extend(
            listeners
                .variables
                .iter()
                .chain(&command.variables)
                .cloned(),
        );
        let (shell, script) = match &self.image {
            Some(image) => image.shell_and_script(command),
            None => (self.shell(command.shell), command.script.clone()),
        };
        HelperRequest {
            shell,
            script,
            has_terminal: matches!(command.stdin, CommandInput::Terminal(_)),
            variables: variables
                .iter()
                .map(|(name, value)| (OsText::new(name), OsText::new(value)))
                .collect(),
            directory: OsText::new(
                self.path_inside(command.worktree.host_path(), &command.worktree_at),
            ),
            limits: command.limits,
            network: command.network,
            listen_addresses: listeners.addresses.clone(),
            shared_ports: self
                .shared_loopback
                .as_ref()
                .and_then(SharedLoopback::shared_ports)
                .map(OsText::new),
            leaves_root: self.leaves_root,
            proxy: listeners.proxy_address,
            granted_hosts: (command.grants.network.iter())
                .map(|host| (host.name.clone(), host.port))
                .collect(),
            cpus: None,
            remove_if_abandoned: (files.temporary.is_in_system_dir)
                .then(|| OsText::new(&files.temporary.path)),
            is_traced: command.is_traced,
            confinement: match self.isolation {
                Isolation::Namespaces => {
                    let mut table =
                        confinement::mount_table(command, &visible, &hidden, home_at, files);
                    if let Some(image) = &self.image {
                        image.add_to(&mut table, command, home_at, files);
                    }
                    Confinement::Namespaces(table)
                }
                Isolation::Landlock => {
                    Confinement::Landlock(self.landlock_rules(command, &visible, &hidden, files))
                }
                Isolation::None => Confinement::None,
            },
        }
    }

    fn landlock_rules(
        &self,
        command: &SandboxCommand,
        visible: &VisiblePaths,
        hidden: &[PathBuf],
        files: &CommandFiles,
    ) -> LandlockRules {
        let user_home = self.environment.home.as_deref();
        let mut rules = confinement::landlock_rules(command, visible, hidden, user_home, files);
        if command.has_redirects {
            // A grant of the whole home has become one path for each entry of the home.
            let named =
                (command.grants.reads.iter()).filter_map(|grant| self.granted_path(grant, command));
            let added = visible.exposed.keys().chain(visible.links.keys());
            let added = added.filter(|path| {
                !self.visible.covers(path) && !self.visible.links.contains_key(*path)
            });
            let sources = RedirectSources {
                command,
                temporary_files: &files.temporary.path,
                replaced_files: &files.replaced,
                visible,
                hidden,
                granted: named.chain(added.cloned()).collect(),
                user_home,
            };
            rules.redirects = sources.redirects();
        }
        rules
    }

    fn shell(&self, shell: Shell) -> ShellProgram {
        const POSIX_SHELL: &str = "/bin/sh";
        match shell {
            Shell::Posix => ShellProgram {
                program: OsText::new(POSIX_SHELL),
                options: Vec::new(),
            },
            Shell::Strict => {
                let dirs = [PathBuf::from("/bin")]
                    .into_iter()
                    .chain(self.environment.program_dirs());
                let bash = dirs.map(|dir| dir.join("bash")).find(|path| path.is_file());
                ShellProgram {
                    program: OsText::new(bash.unwrap_or(POSIX_SHELL.into())),
                    options: vec!["-eo".into(), "pipefail".into()],
                }
            }
        }
    }

    /// Returns the host paths that this command may read: the common ones and its own grants.
    pub(super) fn visible_paths_for(
        &self,
        command: &SandboxCommand,
        hidden: &[PathBuf],
    ) -> VisiblePaths {
        let mut visible = VisiblePaths::clone(&self.visible);
        visible.secrets.extend(toolchain_discovery::credentials(
            &self.visible,
            &self.environment,
        ));
        if command.has_network() {
            let certificates = CERTIFICATES
                .iter()
                .filter_map(|name| self.environment.path(name));
            for path in certificates.chain([Path::new(os::RESOLVER_SETTINGS)]) {
                visible.expose(path, MountKind::ReadOnlyNoSockets);
            }
        }
        let home = self.environment.home.as_ref();
        let private: Vec<PathBuf> = home.cloned().into_iter().chain(["/tmp".into()]).collect();
        for grant in &command.grants.reads {
            if let Some(path) = self.granted_path(grant, command) {
                visible.grant(&path, &private);
            }
        }
        for path in hidden {
            visible.hide(path);
        }
        visible
    }

    fn variables(
        &self,
        command: &SandboxCommand,
        visible: &VisiblePaths,
        home_at: &Path,
        temporary_files: &Path,
    ) -> Variables {
        let mut variables = match &self.image {
            Some(image) => image.base_variables(&self.environment),
            None => self.environment.base(),
        };
        if command.has_network() {
            variables.extend(self.environment.select(CERTIFICATES));
        }
        if command.network == Network::Everything {
            variables.extend(
                self.environment
                    .select(PROXIES)
                    .chain(self.environment.select(PROXY_EXCEPTIONS)),
            );
        }
        variables.extend(self.environment.select(&command.grants.env));
        for (root, mount_kind) in &visible.exposed {
            if let MountKind::Toolchain(variable) = mount_kind {
                variables.insert(
                    variable.into(),
                    self.toolchain_path(command, variable, root).into(),
                );
            }
        }
        variables.insert(
            "HOME".into(),
            self.path_inside(command.home.host_path(), home_at).into(),
        );
        variables.insert(
            "TMPDIR".into(),
            self.path_inside(temporary_files, SYSTEM_TEMPORARY.as_ref())
                .into(),
        );
        variables
    }

    /// Returns the value of a toolchain's variable. Without namespaces, a toolchain's directory
    /// cannot be overlaid for private writes, so download caches move into the command's home.
    fn toolchain_path(&self, command: &SandboxCommand, variable: &str, root: &Path) -> PathBuf {
        let store = command
            .home
            .host_path()
            .join(confinement::toolchain_store(variable));
        let is_private = self.isolation != Isolation::Namespaces
            && toolchain_discovery::CACHE_VARIABLES.contains(&variable)
            && (command.toolchain_writes == ToolchainWrites::Kept || store.is_dir());
        if is_private { store } else { root.to_owned() }
    }
}
