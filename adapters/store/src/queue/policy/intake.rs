//! The policy's settings for turning one tenant's labelled issues into pull requests.

use std::time::Duration;

use ropewalk_topology::{PathSet, Plan, Usd};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use super::deserialize;
use super::webhook::variable_name;

const MIN_POLL_INTERVAL: Duration = Duration::from_millis(100);
const MAX_POLL_INTERVAL: Duration = Duration::from_hours(24);
/// CI obeys its settings as soon as a branch is pushed, with the repository's secrets and before any
/// review. Once `ropewalk.toml` is merged, it decides what the next issue's run is granted.
const DEFAULT_FORBID: [&str; 4] = [
    "ropewalk.toml",
    "{.github,.gitea,.forgejo}/{workflows,actions}",
    "{.gitlab-ci.yml,.gitlab/ci,.circleci,.buildkite,.woodpecker,.woodpecker.yml,.woodpecker.yaml}",
    "{.drone.yml,.travis.yml,azure-pipelines.yml,Jenkinsfile}",
];

/// The table `intake` of a tenant's policy.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct IntakeSettings {
    /// The repositories to watch. `None` stands for all of the tenant's repositories that are URLs.
    pub(super) repositories: Option<Vec<String>>,
    /// An issue with this label becomes a run.
    #[serde(deserialize_with = "label")]
    pub label: String,
    /// How often each repository is read.
    #[serde(rename = "poll", deserialize_with = "poll_interval")]
    pub poll_interval: Duration,
    /// How many revisions and rebases a pull request gets before a person is asked.
    pub rounds: u32,
    /// What those revisions and rebases may cost together.
    #[serde(deserialize_with = "deserialize::dollars")]
    pub usd: Usd,
    /// The paths that an issue's runs must not change, in addition to the tenant's `forbid`.
    #[serde(deserialize_with = "deserialize::patterns")]
    forbid: PathSet,
    /// The variable that holds the secret of the forge's webhooks. Without it, they are refused.
    #[serde(deserialize_with = "optional_variable_name")]
    pub webhook_secret_env: Option<String>,
}

impl Default for IntakeSettings {
    fn default() -> Self {
        Self {
            repositories: None,
            label: "ropewalk".to_owned(),
            poll_interval: Duration::from_secs(60),
            rounds: 5,
            usd: Usd::from_micros(20_000_000),
            forbid: PathSet::parse(DEFAULT_FORBID).expect("these patterns are valid"),
            webhook_secret_env: None,
        }
    }
}

impl IntakeSettings {
    /// Adds `forbid` to the plan of an issue's first run. Its revisions and rebases inherit it.
    pub fn add_forbidden_paths(&self, plan: &mut Plan) {
        let patterns = plan.forbid.patterns().iter().chain(self.forbid.patterns());
        plan.forbid = patterns.cloned().collect();
    }
}

/// The forges take a comma in a label for a list of labels.
fn label<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    let label = String::deserialize(from)?.trim().to_owned();
    if label.is_empty() || label.contains(|c: char| c == ',' || c.is_control()) {
        return Err(D::Error::custom(
            "this must be the name of one label, without a comma",
        ));
    }
    Ok(label)
}

fn poll_interval<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    let interval = deserialize::duration(from)?;
    if !(MIN_POLL_INTERVAL..=MAX_POLL_INTERVAL).contains(&interval) {
        return Err(D::Error::custom("this must be between 100ms and 24h"));
    }
    Ok(interval)
}

fn optional_variable_name<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    variable_name(from).map(Some)
}
