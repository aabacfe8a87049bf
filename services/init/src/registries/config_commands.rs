//! Builds the shell commands that configure the user's registries in the sandbox's home directory.
//!
//! The commands write files, and do not set variables. Files also reach the agents, and a project's
//! own settings override them just as they override the user's files.

use super::UserRegistry;
use super::parsers::RegistryKind;
use crate::project::Tool;

/// Returns the commands that make `tool` use `registries`.
pub(super) fn commands(tool: Tool, registries: &[UserRegistry]) -> Vec<String> {
    if registries.is_empty() {
        return Vec::new();
    }
    let urls_of = |kind: RegistryKind| -> Vec<&str> {
        registries
            .iter()
            .filter(|registry| registry.kind == kind)
            .map(|registry| registry.address.url.as_str())
            .collect()
    };
    let primary = urls_of(RegistryKind::Primary);
    let extra = urls_of(RegistryKind::Extra);
    let commands = match tool {
        Tool::Make | Tool::Cmake | Tool::Ruby | Tool::PreCommit | Tool::Gradle | Tool::Dotnet => {
            Vec::new()
        }
        Tool::Maven => vec![primary.first().and_then(|url| maven_command(url))],
        Tool::Bundler => {
            vec![primary.first().map(|url| {
                format!("bundle config set --global mirror.https://rubygems.org '{url}'")
            })]
        }
        Tool::Cargo => vec![primary.first().map(|url| cargo_command(url))],
        Tool::Npm | Tool::Pnpm | Tool::Bun => vec![write_file(".npmrc", &npmrc_lines(registries))],
        Tool::Yarn => vec![
            write_file(".npmrc", &npmrc_lines(registries)),
            write_file(".yarnrc.yml", &prefixed("npmRegistryServer: ", &primary)),
        ],
        Tool::Pip | Tool::Poetry => vec![write_file(
            ".config/pip/pip.conf",
            &pip_lines(&primary, &extra),
        )],
        Tool::Uv => vec![write_file(".config/uv/uv.toml", &uv_lines(registries))],
        Tool::Go => {
            let proxies = [primary, extra].concat().join(",");
            vec![write_file(
                ".config/go/env",
                &[format!("GOPROXY={proxies}")],
            )]
        }
    };
    commands.into_iter().flatten().collect()
}

/// Writes Cargo's configuration only if it is missing. A sandbox with namespaces shows the user's
/// own file, whereas without namespaces Cargo's home starts out empty.
fn cargo_command(url: &str) -> String {
    format!(
        "(mkdir -p \"${{CARGO_HOME:=$HOME/.cargo}}\" && test -e \"$CARGO_HOME/config.toml\" || \
         printf '%s\\n' 'source.crates-io.replace-with = \"mirror\"' \
         'source.mirror.registry = \"{url}\"' > \"$CARGO_HOME/config.toml\")"
    )
}

fn maven_command(url: &str) -> Option<String> {
    let settings = format!(
        "<settings><mirrors><mirror><id>mirror</id><mirrorOf>central</mirrorOf><url>{url}</url>\
         </mirror></mirrors></settings>"
    );
    write_file(".m2/settings.xml", &[settings])
}

fn npmrc_lines(registries: &[UserRegistry]) -> Vec<String> {
    let line = |UserRegistry { kind, address }: &UserRegistry| match kind {
        RegistryKind::Primary => Some(format!("registry={}", address.url)),
        RegistryKind::Scope(scope) => Some(format!("{scope}:registry={}", address.url)),
        RegistryKind::Extra => None,
    };
    registries.iter().filter_map(line).collect()
}

fn pip_lines(primary: &[&str], extra: &[&str]) -> Vec<String> {
    let mut lines = vec!["[global]".to_owned()];
    lines.extend(prefixed("index-url = ", primary));
    if !extra.is_empty() {
        lines.push(format!("extra-index-url = {}", extra.join(" ")));
    }
    lines
}

fn uv_lines(registries: &[UserRegistry]) -> Vec<String> {
    let mut lines = Vec::new();
    for UserRegistry { kind, address } in registries {
        lines.push("[[index]]".to_owned());
        lines.push(format!("url = \"{}\"", address.url));
        lines.push(format!("default = {}", *kind == RegistryKind::Primary));
    }
    lines
}

fn prefixed(prefix: &str, urls: &[&str]) -> Vec<String> {
    urls.iter().map(|url| format!("{prefix}{url}")).collect()
}

/// Returns the command that writes `lines` to a path in the home directory, or `None` if there are
/// no lines. The lines must not contain single quotes.
fn write_file(path: &str, lines: &[String]) -> Option<String> {
    if lines.is_empty() {
        return None;
    }
    let quoted: String = lines.iter().map(|line| format!(" '{line}'")).collect();
    let write = format!("printf '%s\\n'{quoted} > ~/{path}");
    match path.rsplit_once('/') {
        Some((directory, _)) => Some(format!("mkdir -p ~/{directory} && {write}")),
        None => Some(write),
    }
}
