//! Extracts the registries from the configuration files of each package manager.

use std::iter;

use quick_xml::events::Event;
use toml::Value;

use crate::files::{parse_toml, toml_lookup};

/// Cargo's source replacements can form a cycle, so no more than this many are followed.
const MAX_REPLACEMENTS: usize = 16;

/// What a package manager uses a registry for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum RegistryKind {
    /// The registry replaces the public one.
    Primary,
    /// The registry is searched in addition to the primary one.
    Extra,
    /// The registry serves one npm scope. The name includes the "@".
    Scope(String),
}

/// A registry that a configuration file or a variable names.
pub(super) struct RegistryEntry {
    pub kind: RegistryKind,
    /// The URL as it was written, which may be invalid or contain a credential.
    pub url: String,
}

/// Extracts the registries from the text of a file. Of two entries of one kind, the first wins.
pub(super) type Parser = fn(&str) -> Vec<RegistryEntry>;

/// Parses a list of URLs. The first one gets `first_kind`, and all others are extra registries.
pub(super) fn url_list(first_kind: RegistryKind, list: &str) -> Vec<RegistryEntry> {
    let urls = list
        .split([' ', '\n', '\t', ',', '|'])
        .filter(|word| word.contains("://"))
        .map(|word| match word.split_once('=') {
            // uv allows `name=url`.
            Some((name, url)) if !name.contains("://") => url.to_owned(),
            _ => word.to_owned(),
        });
    iter::once(first_kind)
        .chain(iter::repeat(RegistryKind::Extra))
        .zip(urls)
        .map(|(kind, url)| RegistryEntry { kind, url })
        .collect()
}

/// Parses `.npmrc`, or the `.yarnrc` of Yarn 1, which has a space in place of the "=".
pub(super) fn npmrc(text: &str) -> Vec<RegistryEntry> {
    let parse_line = |line: &str| {
        let (key, value) = line.trim().split_once(['=', ' '])?;
        Some(RegistryEntry {
            kind: npmrc_key(unquote(key))?,
            url: first_word(value.trim_start_matches(['=', ' '])),
        })
    };
    // In these files the last line wins.
    text.lines().rev().filter_map(parse_line).collect()
}

/// Parses Maven's `settings.xml`, and returns the mirrors of Maven Central.
pub(super) fn maven_settings(text: &str) -> Vec<RegistryEntry> {
    let mut entries = Vec::new();
    let mut reader = quick_xml::Reader::from_str(text);
    let mut url = String::new();
    let mut mirror_of = String::new();
    loop {
        match reader.read_event() {
            Ok(Event::Start(tag)) if matches!(tag.name().as_ref(), "url" | "mirrorOf") => {
                let content = reader.read_text(tag.name());
                let content = content.map(|text| text.trim().to_owned());
                match tag.name().as_ref() {
                    "url" => url = content.unwrap_or_default(),
                    _ => mirror_of = content.unwrap_or_default(),
                }
            }
            Ok(Event::End(tag)) if tag.name().as_ref() == "mirror" => {
                let mut repositories = mirror_of.split(',').map(str::trim);
                if repositories.any(|name| matches!(name, "*" | "external:*" | "central")) {
                    entries.extend(url_list(RegistryKind::Primary, &url));
                }
            }
            Ok(Event::Eof) | Err(_) => return entries,
            Ok(_) => {}
        }
    }
}

/// Parses Bundler's `config`, and returns the mirror of rubygems.org.
pub(super) fn bundle_config(text: &str) -> Vec<RegistryEntry> {
    let parse_line = |line: &str| {
        let (key, value) = line.split_once(": ")?;
        let source = key.strip_prefix("BUNDLE_MIRROR__")?;
        matches!(source, "ALL" | "HTTPS://RUBYGEMS__ORG/").then(|| RegistryEntry {
            kind: RegistryKind::Primary,
            url: first_word(value),
        })
    };
    text.lines().filter_map(parse_line).collect()
}

fn npmrc_key(key: &str) -> Option<RegistryKind> {
    if key == "registry" {
        return Some(RegistryKind::Primary);
    }
    let scope = key.strip_suffix(":registry")?;
    let name = scope.strip_prefix('@')?;
    let is_valid = name
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    is_valid.then(|| RegistryKind::Scope(scope.to_owned()))
}

/// Parses the `.yarnrc.yml` of Yarn 2 and later.
pub(super) fn yarnrc_yml(text: &str) -> Vec<RegistryEntry> {
    let parse_line = |line: &str| {
        let value = line.trim_start().strip_prefix("npmRegistryServer:")?;
        // An indented key belongs to a scope, so it does not replace the public registry.
        let kind = if line.starts_with(' ') {
            RegistryKind::Extra
        } else {
            RegistryKind::Primary
        };
        Some(RegistryEntry {
            kind,
            url: first_word(value),
        })
    };
    text.lines().filter_map(parse_line).collect()
}

/// Parses `pip.conf`.
pub(super) fn pip_conf(text: &str) -> Vec<RegistryEntry> {
    let mut entries = Vec::new();
    let mut current_kind = None;
    for line in text.lines() {
        if line.trim_start().starts_with(['#', ';']) {
            continue;
        }
        // An indented line continues the value of the key above it.
        let value = if line.starts_with([' ', '\t']) {
            line
        } else {
            let (key, value) = line.split_once(['=', ':']).unwrap_or_default();
            current_kind = pip_option(&key.trim().replace('_', "-"));
            value
        };
        if let Some(kind) = &current_kind {
            entries.extend(url_list(kind.clone(), value));
        }
    }
    entries
}

/// Parses the options in a `requirements.txt`.
pub(super) fn requirements(text: &str) -> Vec<RegistryEntry> {
    let parse_line = |line: &str| {
        let (option, value) = line.trim().strip_prefix('-')?.split_once(['=', ' '])?;
        Some(RegistryEntry {
            kind: pip_option(option.trim_start_matches('-'))?,
            url: first_word(value),
        })
    };
    text.lines().filter_map(parse_line).collect()
}

fn pip_option(name: &str) -> Option<RegistryKind> {
    match name {
        "index-url" | "i" => Some(RegistryKind::Primary),
        "extra-index-url" => Some(RegistryKind::Extra),
        _ => None,
    }
}

/// Parses `uv.toml`, or the `[tool.uv]` table of `pyproject.toml`.
pub(super) fn uv(text: &str) -> Vec<RegistryEntry> {
    let file = parse_toml(text);
    let settings = toml_lookup(&file, "tool.uv").unwrap_or(&file);
    let array = |key| {
        settings
            .get(key)
            .and_then(Value::as_array)
            .into_iter()
            .flatten()
    };
    let mut entries = Vec::new();
    for index in array("index") {
        let kind = match index.get("default") {
            Some(Value::Boolean(true)) => RegistryKind::Primary,
            _ => RegistryKind::Extra,
        };
        entries.extend(toml_entry(kind, index.get("url")));
    }
    // These two keys are the older way to name the same things.
    for url in array("extra-index-url") {
        entries.extend(toml_entry(RegistryKind::Extra, Some(url)));
    }
    entries.extend(toml_entry(RegistryKind::Primary, settings.get("index-url")));
    entries
}

/// Parses Cargo's `config.toml`.
pub(super) fn cargo_config(text: &str) -> Vec<RegistryEntry> {
    let file = parse_toml(text);
    let lookup = |table: &str, name: &str, key: &str| file.get(table)?.get(name)?.get(key);
    let replacement_of = |name: &&str| lookup("source", name, "replace-with")?.as_str();
    let mirror = iter::successors(replacement_of(&"crates-io"), replacement_of)
        .take(MAX_REPLACEMENTS)
        .last();

    let mut entries = Vec::new();
    if let Some(name) = mirror {
        let url = lookup("source", name, "registry").or(lookup("registries", name, "index"));
        entries.extend(toml_entry(RegistryKind::Primary, url));
    }
    if let Some(registries) = file.get("registries").and_then(Value::as_table) {
        for registry in registries.values() {
            entries.extend(toml_entry(RegistryKind::Extra, registry.get("index")));
        }
    }
    entries
}

/// Parses the file that `go env -w` writes.
pub(super) fn go_env(text: &str) -> Vec<RegistryEntry> {
    text.lines()
        .filter_map(|line| line.strip_prefix("GOPROXY="))
        .flat_map(|list| url_list(RegistryKind::Primary, list))
        .collect()
}

/// Returns `None` if the URL is missing or is not a string.
fn toml_entry(kind: RegistryKind, url: Option<&Value>) -> Option<RegistryEntry> {
    let url = url?.as_str()?.to_owned();
    Some(RegistryEntry { kind, url })
}

fn unquote(text: &str) -> &str {
    text.trim().trim_matches(['"', '\''])
}

fn first_word(text: &str) -> String {
    unquote(text.split_whitespace().next().unwrap_or_default()).to_owned()
}
