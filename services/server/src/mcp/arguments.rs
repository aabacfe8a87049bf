//! The arguments of the tools. Their doc comments are the descriptions that an agent reads.

use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CheckPlan {
    /// The plan as TOML text, not the path of a file.
    pub plan: String,
    /// Only for a daemon, which requires it: a git URL, or a checkout's path on its machine.
    pub repository: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StartRun {
    /// The plan as TOML text, not the path of a file. Give this or `goal`.
    pub plan: Option<String>,
    /// What should change. The project's planner drafts a plan for it, which then runs.
    pub goal: Option<String>,
    /// Only for a daemon, which requires it: a git URL, or a checkout's path on its machine.
    pub repository: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WaitRun {
    /// The run's id, or the start of it.
    pub run: String,
    /// How long to wait. The default is 50 and the maximum is 600. With 0, it returns at once.
    pub timeout_seconds: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListRuns {
    /// How many runs to list. The default is 20 and the maximum is 100.
    pub limit: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetReport {
    /// The run's id, or the start of it.
    pub run: String,
    /// Where the page starts. Pass the `next_offset` of the page before.
    #[serde(default)]
    pub offset: usize,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetDiff {
    /// The run's id, or the start of it.
    pub run: String,
    /// The package whose change to show, even while it is running. Default: the merged result.
    pub package: Option<String>,
    /// Where the page starts. Pass the `next_offset` of the page before, or an offset from `files`.
    #[serde(default)]
    pub offset: usize,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TellPackage {
    /// The run's id, or the start of it.
    pub run: String,
    /// The id of the package whose agent gets the text.
    pub package: String,
    /// The message.
    pub text: String,
    /// Discards the edits that the package's agent has made so far.
    #[serde(default)]
    pub restart: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReviseRun {
    /// The id of a verified run, or the start of it.
    pub run: String,
    /// What should change in its result.
    pub text: String,
    /// The packages that must act on the text. Default: the planner chooses, or else every package
    /// is offered the text.
    #[serde(default)]
    pub packages: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CancelRun {
    /// The run's id, or the start of it.
    pub run: String,
    /// Stops only this package, while the others go on.
    pub package: Option<String>,
}
