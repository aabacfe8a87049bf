//! Reads the key `agent`, which has one name or a list of names, and looks up a package's agents.

use std::fmt;

use schemars::JsonSchema;
use serde::de::value::SeqAccessDeserializer;
use serde::de::{Deserialize, Deserializer, SeqAccess, Visitor};
use toml::Spanned;

use super::toml_file::Text;
use super::{Assignee, Package, Plan, SettingsError, SettingsFile};

const MAX_LISTED_AGENTS: usize = 16;

/// One agent's name, or a list of names. Each failed attempt moves to the next name in a list.
#[derive(Debug, Clone, JsonSchema)]
#[schemars(untagged)]
pub(super) enum AgentKey {
    One(String),
    List(#[schemars(with = "Vec<String>", length(min = 1, max = MAX_LISTED_AGENTS))] Vec<Text>),
}

// An untagged enum that derives `Deserialize` would lose the position of each name in the list.
impl<'de> Deserialize<'de> for AgentKey {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AgentKeyVisitor)
    }
}

struct AgentKeyVisitor;

impl<'de> Visitor<'de> for AgentKeyVisitor {
    type Value = AgentKey;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string or a list of strings")
    }

    fn visit_str<E>(self, name: &str) -> Result<AgentKey, E> {
        Ok(AgentKey::One(name.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, names: A) -> Result<AgentKey, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(names)).map(AgentKey::List)
    }
}

impl SettingsFile {
    /// Returns the names in an `agent` key, in their order. There are none if the key is not set.
    pub(super) fn agent_names(
        &self,
        key: Option<&Spanned<AgentKey>>,
    ) -> Result<Vec<Text>, SettingsError> {
        let Some(key) = key else {
            return Ok(Vec::new());
        };
        match key.get_ref() {
            AgentKey::One(name) => Ok(vec![Spanned::new(key.span(), name.clone())]),
            AgentKey::List(names) if names.is_empty() => Err(self.refuse(
                key.span(),
                "the list of agents is empty",
                "name the agents in the order in which to try them",
            )),
            AgentKey::List(names) if names.len() > MAX_LISTED_AGENTS => Err(self.refuse(
                names[MAX_LISTED_AGENTS].span(),
                format!("the list has more than {MAX_LISTED_AGENTS} agents"),
                "shorten it; the last agent makes all further attempts",
            )),
            AgentKey::List(names) => Ok(names.clone()),
        }
    }
}

impl Package {
    /// Returns the names of the package's agents, in the order in which they are tried. There are
    /// none if the package has a command of its own.
    pub fn agent_names(&self) -> impl Iterator<Item = &str> {
        let first = match &self.agent {
            Assignee::Named(name) => Some(name),
            Assignee::Command(_) => None,
        };
        let names = first.into_iter().chain(&self.fallback_agents);
        names.map(String::as_str)
    }

    /// Returns the name of the agent that works after `failures` failed attempts. Returns `None`
    /// unless the package has a list of agents.
    pub(crate) fn listed_agent(&self, failures: usize) -> Option<&str> {
        let position = failures.min(self.fallback_agents.len());
        let name = self.agent_names().nth(position);
        name.filter(|_| !self.fallback_agents.is_empty())
    }
}

impl Plan {
    /// Returns the names in the plan's own `agent` key, in the order in which they are tried.
    pub fn default_agents(&self) -> impl Iterator<Item = &str> {
        let names = self.agent.iter().chain(&self.fallback_agents);
        names.map(String::as_str)
    }

    /// Returns the agent for a planner, a manager or a judge that the plan does not name. Of a list
    /// this is the last agent, because no check would catch a weaker agent's mistakes in those
    /// roles.
    pub(super) fn default_read_only_agent(&self) -> Option<&str> {
        self.default_agents().last()
    }
}
