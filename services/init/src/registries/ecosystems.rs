//! Where each family of package managers looks for its registry settings.

use super::parsers::{self, Parser, RegistryEntry, RegistryKind};
use crate::files::{Directory, decode};
use crate::machine::Machine;
use crate::project::Tool;

/// The public hosts and the configuration sources of one family of package managers.
///
/// The sources are listed with the highest precedence first, and variables win over files.
pub(super) struct Ecosystem {
    /// The hosts of the public registry. A mirror makes them unnecessary.
    pub index_hosts: &'static [&'static str],
    /// The public hosts that even a mirror may send the client to.
    pub download_hosts: &'static [&'static str],
    variables: &'static [(&'static str, RegistryKind)],
    /// A path may start with an environment variable. See [`expand_path`].
    user_files: &'static [(&'static str, Parser)],
    /// These paths are relative to a directory of the repository.
    project_files: &'static [(&'static str, Parser)],
}

const CARGO: Ecosystem = Ecosystem {
    index_hosts: &["index.crates.io"],
    download_hosts: &["static.crates.io"],
    variables: &[],
    user_files: &[
        ("$CARGO_HOME/config", parsers::cargo_config),
        ("$CARGO_HOME/config.toml", parsers::cargo_config),
    ],
    project_files: &[
        (".cargo/config", parsers::cargo_config),
        (".cargo/config.toml", parsers::cargo_config),
    ],
};

const NPM: Ecosystem = Ecosystem {
    index_hosts: &["registry.npmjs.org"],
    download_hosts: &[],
    variables: &[
        ("npm_config_registry", RegistryKind::Primary),
        ("NPM_CONFIG_REGISTRY", RegistryKind::Primary),
    ],
    user_files: &[
        ("$XDG_CONFIG_HOME/pnpm/rc", parsers::npmrc),
        ("$NPM_CONFIG_USERCONFIG", parsers::npmrc),
        ("/etc/npmrc", parsers::npmrc),
        ("/usr/etc/npmrc", parsers::npmrc),
        ("/usr/local/etc/npmrc", parsers::npmrc),
    ],
    project_files: &[(".npmrc", parsers::npmrc)],
};

const YARN: Ecosystem = Ecosystem {
    index_hosts: &["registry.yarnpkg.com", "registry.npmjs.org"],
    download_hosts: &[],
    variables: &[
        ("YARN_NPM_REGISTRY_SERVER", RegistryKind::Primary),
        ("YARN_REGISTRY", RegistryKind::Primary),
        ("npm_config_registry", RegistryKind::Primary),
        ("NPM_CONFIG_REGISTRY", RegistryKind::Primary),
    ],
    user_files: &[
        ("$HOME/.yarnrc.yml", parsers::yarnrc_yml),
        ("$HOME/.yarnrc", parsers::npmrc),
        ("$NPM_CONFIG_USERCONFIG", parsers::npmrc),
    ],
    project_files: &[
        (".yarnrc.yml", parsers::yarnrc_yml),
        (".yarnrc", parsers::npmrc),
        (".npmrc", parsers::npmrc),
    ],
};

const PIP: Ecosystem = Ecosystem {
    index_hosts: &["pypi.org"],
    download_hosts: &["files.pythonhosted.org"],
    variables: &[
        ("PIP_INDEX_URL", RegistryKind::Primary),
        ("PIP_EXTRA_INDEX_URL", RegistryKind::Extra),
    ],
    user_files: &[
        ("$PIP_CONFIG_FILE", parsers::pip_conf),
        ("$XDG_CONFIG_HOME/pip/pip.conf", parsers::pip_conf),
        ("$HOME/.pip/pip.conf", parsers::pip_conf),
        ("/etc/pip.conf", parsers::pip_conf),
    ],
    project_files: &[
        ("requirements.txt", parsers::requirements),
        ("requirements-dev.txt", parsers::requirements),
    ],
};

const UV: Ecosystem = Ecosystem {
    variables: &[
        ("UV_DEFAULT_INDEX", RegistryKind::Primary),
        ("UV_INDEX_URL", RegistryKind::Primary),
        ("UV_INDEX", RegistryKind::Extra),
        ("UV_EXTRA_INDEX_URL", RegistryKind::Extra),
    ],
    user_files: &[
        ("$UV_CONFIG_FILE", parsers::uv),
        ("$XDG_CONFIG_HOME/uv/uv.toml", parsers::uv),
        ("/etc/uv/uv.toml", parsers::uv),
    ],
    project_files: &[("uv.toml", parsers::uv), ("pyproject.toml", parsers::uv)],
    ..PIP
};

const GO: Ecosystem = Ecosystem {
    index_hosts: &["proxy.golang.org"],
    download_hosts: &["sum.golang.org"],
    variables: &[("GOPROXY", RegistryKind::Primary)],
    user_files: &[("$GOENV", parsers::go_env)],
    project_files: &[],
};

/// Poetry reads none of pip's settings, so it needs PyPI even where pip has a mirror.
const POETRY: Ecosystem = Ecosystem {
    download_hosts: &["pypi.org", "files.pythonhosted.org"],
    ..PIP
};

const MAVEN: Ecosystem = Ecosystem {
    index_hosts: &["repo.maven.apache.org"],
    download_hosts: &[],
    variables: &[],
    user_files: &[("$HOME/.m2/settings.xml", parsers::maven_settings)],
    project_files: &[],
};

const GRADLE: Ecosystem = Ecosystem {
    index_hosts: &["repo.maven.apache.org", "plugins.gradle.org"],
    download_hosts: &["plugins-artifacts.gradle.org"],
    user_files: &[],
    ..MAVEN
};

const RUBYGEMS: Ecosystem = Ecosystem {
    index_hosts: &["rubygems.org", "index.rubygems.org"],
    download_hosts: &[],
    variables: &[],
    user_files: &[("$HOME/.bundle/config", parsers::bundle_config)],
    project_files: &[],
};

const NUGET: Ecosystem = Ecosystem {
    index_hosts: &["api.nuget.org"],
    download_hosts: &[],
    variables: &[],
    user_files: &[],
    project_files: &[],
};

impl Ecosystem {
    /// Returns `None` for a tool that has no registry.
    pub fn of(tool: Tool) -> Option<&'static Self> {
        match tool {
            Tool::Cargo => Some(&CARGO),
            Tool::Npm | Tool::Pnpm | Tool::Bun => Some(&NPM),
            Tool::Yarn => Some(&YARN),
            Tool::Pip => Some(&PIP),
            Tool::Uv => Some(&UV),
            Tool::Go => Some(&GO),
            Tool::Poetry => Some(&POETRY),
            Tool::Maven => Some(&MAVEN),
            Tool::Gradle => Some(&GRADLE),
            Tool::Bundler => Some(&RUBYGEMS),
            Tool::Dotnet => Some(&NUGET),
            Tool::Make | Tool::Cmake | Tool::Ruby | Tool::PreCommit => None,
        }
    }

    /// Returns the registries in the user's variables and files, highest precedence first.
    pub fn user_entries(&self, machine: &dyn Machine) -> Vec<RegistryEntry> {
        let mut entries = Vec::new();
        for (name, kind) in self.variables {
            if let Some(value) = machine.variable(name) {
                entries.extend(parsers::url_list(kind.clone(), &value));
            }
        }
        for (path, parse) in self.user_files {
            if let Some(path) = expand_path(path, machine)
                && let Some(content) = machine.file(&path)
            {
                entries.extend(parse(&decode(&content)));
            }
        }
        entries
    }

    /// Returns the registries that the repository's files in `directory` name.
    pub fn project_entries(&self, directory: Directory) -> Vec<RegistryEntry> {
        self.project_files
            .iter()
            .flat_map(|(name, parse)| parse(directory.text(name).unwrap_or_default()))
            .collect()
    }
}

/// Replaces a leading `$VARIABLE` by its value, or else by its well-known default. Returns `None`
/// if the variable has neither.
fn expand_path(path: &str, machine: &dyn Machine) -> Option<String> {
    let Some(path) = path.strip_prefix('$') else {
        return Some(path.to_owned());
    };
    let (variable, rest) = path.split_at(path.find('/').unwrap_or(path.len()));
    if let Some(value) = machine.variable(variable) {
        return Some(value + rest);
    }
    let default = match variable {
        "CARGO_HOME" => "$HOME/.cargo",
        "XDG_CONFIG_HOME" => "$HOME/.config",
        "NPM_CONFIG_USERCONFIG" => "$HOME/.npmrc",
        "GOENV" => "$XDG_CONFIG_HOME/go/env",
        _ => return None,
    };
    Some(expand_path(default, machine)? + rest)
}
