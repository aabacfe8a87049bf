//! What a run was measured with: the versions of its programs, its models and its toolchains.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text;

/// An agent chooses the names of the models that it calls, so their number and length are limited.
const MAX_VERSIONS_PER_COMPONENT: usize = 20;
const MAX_VERSION_CHARS: usize = 300;

/// The versions of each component, such as `claude` or `model`, by the component's name. A
/// component has several versions if a run uses several models, or is resumed after an upgrade.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Versions(BTreeMap<String, BTreeSet<String>>);

impl Versions {
    /// The component whose versions are the names of models.
    pub const MODEL: &str = "model";
    /// The component whose versions are images, each with its digest.
    pub const IMAGE: &str = "image";
    /// The component whose versions are digests of the programs that are installed on a machine.
    pub const TOOLCHAINS: &str = "toolchains";

    /// Whether nothing is recorded, as in a run of Ropewalk 0.1.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds one version of a component.
    pub fn add(&mut self, component: &str, version: &str) {
        let versions = self.0.entry(component.to_owned()).or_default();
        if versions.len() < MAX_VERSIONS_PER_COMPONENT {
            versions.insert(text::first_line(version, MAX_VERSION_CHARS));
        }
    }

    /// Adds everything in `other`.
    pub fn merge(&mut self, other: &Self) {
        for (component, versions) in &other.0 {
            for version in versions {
                self.add(component, version);
            }
        }
    }

    /// Returns the versions that `known` does not have.
    pub fn without(&self, known: &Self) -> Self {
        let mut rest = self.clone();
        for (component, versions) in &mut rest.0 {
            if let Some(known) = known.0.get(component) {
                versions.retain(|version| !known.contains(version));
            }
        }
        rest.0.retain(|_, versions| !versions.is_empty());
        rest
    }

    /// Returns the components that have more than one version. Models and images are left out,
    /// because one plan may name several of each.
    pub fn changed(&self) -> Self {
        let mut changed = self.clone();
        changed.0.retain(|component, versions| {
            versions.len() > 1 && ![Self::MODEL, Self::IMAGE].contains(&component.as_str())
        });
        changed
    }

    /// Returns a phrase for each version, such as `claude 2.1.0`.
    pub fn phrases(&self) -> Vec<String> {
        let mut phrases = Vec::new();
        for (component, versions) in &self.0 {
            for version in versions {
                phrases.push(match component.as_str() {
                    Self::TOOLCHAINS => format!("{component} {version:.10}"),
                    _ => format!("{component} {version}"),
                });
            }
        }
        phrases
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn versions(pairs: &[(&str, &str)]) -> Versions {
        let mut versions = Versions::default();
        for (component, version) in pairs {
            versions.add(component, version);
        }
        versions
    }

    #[test]
    fn only_a_version_that_is_not_known_is_a_difference() {
        let known = versions(&[("claude", "1"), ("model", "a"), ("model", "b")]);
        let used = versions(&[("claude", "2"), ("codex", "1"), ("model", "b")]);
        assert_eq!(used.without(&known).phrases(), ["claude 2", "codex 1"]);
        assert!(known.without(&known).is_empty());
    }

    #[test]
    fn several_models_are_not_a_change_but_several_versions_of_a_program_are() {
        let mut all = versions(&[("claude", "1"), ("codex", "1"), ("model", "a")]);
        all.merge(&versions(&[
            ("claude", "2"),
            ("codex", "1"),
            ("model", "b"),
        ]));
        assert_eq!(all.changed().phrases(), ["claude 1", "claude 2"]);
    }
}
