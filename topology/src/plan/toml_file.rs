//! The TOML of a plan or of `ropewalk.toml`, with the position of every value that may be refused.
//! The JSON Schema for plans is generated from these types and their comments.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use super::agent_list::AgentKey;
use super::mcp::McpTable;
use super::services::ServiceTable;
use super::{ActionFormat, Expect, PromptSettings, SettingsError, SettingsFile, Topology};
use crate::{AgentPreset, Provider};

pub(super) type Text = Spanned<String>;

/// A Ropewalk plan. `ropewalk.toml` has the same keys, except `goal` and `packages`.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[schemars(title = "Ropewalk plan")]
#[serde(default, deny_unknown_fields)]
pub(super) struct File {
    /// One sentence that says what the run should achieve. It also names the branch. Every plan
    /// needs a goal.
    #[schemars(with = "Option<String>")]
    pub goal: Option<Text>,
    /// What every worker must keep to.
    pub contract: Option<String>,
    /// The revision to start from, which is resolved to a commit when the run is created. Default:
    /// HEAD.
    #[schemars(with = "Option<String>")]
    pub base: Option<Text>,
    /// The agent for packages and roles that name none. With a list, each failed attempt moves a
    /// package to the next agent, and other roles get the last agent.
    #[schemars(with = "Option<AgentKey>")]
    pub agent: Option<Spanned<AgentKey>>,
    /// The agent that drafts a plan from a goal.
    #[schemars(with = "Option<String>")]
    pub planner: Option<Text>,
    /// The agent that calls attempts under the `manager` topology.
    #[schemars(with = "Option<String>")]
    pub manager: Option<Text>,
    /// The agent that may reject the result, or true for the default agent.
    #[schemars(with = "Option<JudgeKey>")]
    pub judge: Option<Spanned<JudgeKey>>,
    /// The agent that reviews each package's change.
    #[schemars(with = "Option<String>")]
    pub reviewer: Option<Text>,
    /// The most rounds of review for one change. Default: as many as `limits.attempts` allows.
    #[schemars(with = "Option<i64>")]
    pub review_rounds: Option<Spanned<i64>>,
    /// How many attempts at each package compete.
    #[schemars(with = "Option<i64>")]
    pub candidates: Option<Spanned<i64>>,
    #[schemars(with = "Option<Topology>")]
    pub topology: Option<Spanned<Topology>>,
    /// Paths that exist at base. Nothing that matches them may change, vanish or appear.
    #[schemars(with = "Vec<String>")]
    pub protect: Vec<Text>,
    /// The same as `protect`, but the paths need not exist.
    #[schemars(with = "Vec<String>")]
    pub forbid: Vec<Text>,
    /// Tests that may disappear from a JUnit report, as `class::name`.
    #[schemars(with = "Vec<String>")]
    pub retire: Vec<Text>,
    /// A command that formats the worktree after each attempt. Its edits outside the package's
    /// allowlist are dropped. An empty command turns formatting off.
    #[schemars(with = "Option<String>")]
    pub format: Option<Text>,
    pub prompts: PromptSettings,
    pub limits: LimitsTable,
    pub worktree: WorktreeTable,
    pub sandbox: SandboxTable,
    #[schemars(with = "IndexMap<String, ServiceTable>")]
    pub services: IndexMap<Text, ServiceTable>,
    #[schemars(with = "IndexMap<String, McpTable>")]
    pub mcp: IndexMap<Text, McpTable>,
    #[schemars(with = "IndexMap<String, AgentTable>")]
    pub agents: IndexMap<Text, AgentTable>,
    #[schemars(with = "IndexMap<String, CheckTable>")]
    pub checks: IndexMap<Text, CheckTable>,
    /// Statements that each need evidence about the final tree before the run is verified.
    pub criteria: Vec<CriterionTable>,
    pub packages: Vec<PackageTable>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "`judge` is true, false or an agent's name")]
pub(super) enum JudgeKey {
    Switch(bool),
    Agent(String),
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct LimitsTable {
    /// How many agents and checks may run at once. If `checks` is set, this counts agents only.
    #[schemars(with = "Option<i64>")]
    pub jobs: Option<Spanned<i64>>,
    /// How many checks may run at once, in slots of their own. Default: checks share `jobs`.
    #[schemars(with = "Option<i64>")]
    pub checks: Option<Spanned<i64>>,
    /// How many CPUs each agent, check and setup may use. Default: all of them.
    #[schemars(with = "Option<i64>")]
    pub cpus: Option<Spanned<i64>>,
    /// How many attempts each package gets.
    #[schemars(with = "Option<i64>")]
    pub attempts: Option<Spanned<i64>>,
    /// The time limit for each attempt, each check and setup, as in "30m".
    #[schemars(with = "Option<String>")]
    pub timeout: Option<Text>,
    /// The budget for the whole run, in dollars.
    #[schemars(with = "Option<f64>")]
    pub usd: Option<Spanned<f64>>,
    /// How long to wait for a subscription's usage limit to reset, as in "6h". Default: halt, and
    /// name the time.
    #[schemars(with = "Option<String>")]
    pub wait: Option<Text>,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct WorktreeTable {
    /// The OCI image that setup, agents and checks run in: a name in a registry, or "oci:FOLDER".
    #[schemars(with = "Option<String>")]
    pub image: Option<Text>,
    /// A command whose results every worktree starts with. It runs again when something that it
    /// used changes.
    #[schemars(with = "Option<String>")]
    pub setup: Option<Text>,
    /// Runs after setup at base to fill build caches. Editing a source file does not make it run
    /// again.
    #[schemars(with = "Option<String>")]
    pub warmup: Option<Text>,
    /// Setup also runs again where these files differ.
    #[schemars(with = "Option<Vec<String>>")]
    pub inputs: Option<Vec<Text>>,
    /// Untracked paths that are copied from the checkout, and never merged.
    #[schemars(with = "Option<Vec<String>>")]
    pub carry: Option<Vec<Text>>,
    /// Hosts that setup may reach once a worker has changed its inputs.
    #[schemars(with = "Option<Vec<String>>")]
    pub network: Option<Vec<Text>>,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct SandboxTable {
    /// Host paths that are visible, read-only.
    #[schemars(with = "Option<Vec<String>>")]
    pub reads: Option<Vec<Text>>,
    /// Environment variables that are passed through.
    #[schemars(with = "Option<Vec<String>>")]
    pub env: Option<Vec<Text>>,
    /// Hosts that can be reached.
    #[schemars(with = "Option<Vec<String>>")]
    pub network: Option<Vec<Text>>,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct AgentTable {
    pub preset: Option<AgentPreset>,
    /// Use the preset's own sign-in instead of the gateway.
    #[schemars(with = "Option<bool>")]
    pub login: Option<Spanned<bool>>,
    /// More arguments for the preset's CLI.
    #[schemars(with = "Vec<String>")]
    pub args: Vec<Text>,
    /// Run the hooks that the repository defines for the preset's CLI, inside the sandbox.
    #[schemars(with = "Option<bool>")]
    pub hooks: Option<Spanned<bool>>,
    /// Any shell command. With no `command`, `acp` or `preset`, the agent is the built-in one.
    #[schemars(with = "Option<String>")]
    pub command: Option<Text>,
    /// A shell command that starts an agent that speaks the Agent Client Protocol.
    #[schemars(with = "Option<String>")]
    pub acp: Option<Text>,
    pub provider: Option<Provider>,
    #[schemars(with = "Option<String>")]
    pub model: Option<Text>,
    #[schemars(with = "Option<String>")]
    pub base_url: Option<Text>,
    /// The environment variable that holds the API key.
    #[schemars(with = "Option<String>")]
    pub api_key_env: Option<Text>,
    /// HTTP headers that the gateway adds to each request. `${NAME}` in a value stands for that
    /// variable.
    #[schemars(with = "IndexMap<String, String>")]
    pub headers: IndexMap<Text, Text>,
    /// The model's price, in dollars for a million tokens.
    pub price: Option<PriceTable>,
    /// The most replies that the built-in agent gets in one attempt.
    #[schemars(with = "Option<i64>")]
    pub turns: Option<Spanned<i64>>,
    /// The most tokens that the built-in agent sends in one call.
    #[schemars(with = "Option<i64>")]
    pub context_tokens: Option<Spanned<i64>>,
    /// The most tokens that a reply to the built-in agent may have.
    #[schemars(with = "Option<i64>")]
    pub reply_tokens: Option<Spanned<i64>>,
    pub actions: Option<ActionFormat>,
    /// The services that are started afresh for each of the agent's attempts.
    #[schemars(with = "Vec<String>")]
    pub services: Vec<Text>,
    /// The MCP servers whose listed tools the agent is offered.
    #[schemars(with = "Vec<String>")]
    pub mcp: Vec<Text>,
    pub sandbox: SandboxTable,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct PriceTable {
    #[schemars(with = "f64")]
    pub input: Spanned<f64>,
    #[schemars(with = "f64")]
    pub output: Spanned<f64>,
    #[schemars(with = "Option<f64>")]
    pub cache_read: Option<Spanned<f64>>,
    #[schemars(with = "Option<f64>")]
    pub cache_write: Option<Spanned<f64>>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct CheckTable {
    /// A shell command. The check is green if the command exits with 0.
    #[schemars(with = "String")]
    pub run: Text,
    #[schemars(with = "Option<Expect>")]
    pub expect: Option<Spanned<Expect>>,
    /// The package that supplies this test.
    #[schemars(with = "Option<String>")]
    pub written_by: Option<Text>,
    /// Keep the command and its output from workers. Failing a hidden check gets no retry.
    #[schemars(with = "Option<bool>")]
    pub hidden: Option<Spanned<bool>>,
    /// The JUnit XML that the command writes: a file, a pattern or a directory.
    #[schemars(with = "Option<String>")]
    pub junit: Option<Text>,
    /// A shell command that runs only the tests that the file $ROPEWALK_TESTS names, one
    /// `class::name` a line, and writes the same report. It speeds up the search for a culprit.
    #[schemars(with = "Option<String>")]
    pub only: Option<Text>,
    /// How often a red check is run again. A later green result counts, and is reported as flaky.
    /// Default: 0.
    #[schemars(with = "Option<i64>")]
    pub retries: Option<Spanned<i64>>,
    /// Never run beside another exclusive check. Default: true if the check is granted a port of
    /// the host.
    pub exclusive: Option<bool>,
    /// The services that are started afresh for each execution of the check.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub services: Vec<Text>,
    #[serde(default)]
    pub sandbox: SandboxTable,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct CriterionTable {
    #[schemars(with = "String")]
    pub id: Text,
    /// What must be true of the result.
    #[schemars(with = "String")]
    pub text: Text,
    /// The checks that show it. A package's id stands for that package's `check`. Without any, the
    /// judge has to answer for the criterion.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub checks: Vec<Text>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct PackageTable {
    #[schemars(with = "String")]
    pub id: Text,
    /// Makes one package for each file of the base that matches a pattern, or for each folder if
    /// the pattern ends in `/`. The match takes the place of `{path}` in `task`, `message`,
    /// `writes` and `shares`, and commands get it as `$ROPEWALK_ITEM`.
    #[schemars(with = "Option<Vec<String>>")]
    pub each: Option<Spanned<Vec<Text>>>,
    /// A regular expression that the content of a match of `each` must match.
    #[schemars(with = "Option<String>")]
    pub containing: Option<Text>,
    /// What the package's agent should do.
    #[serde(default)]
    pub task: String,
    /// The paths that the package may change.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub writes: Vec<Text>,
    /// Paths that the package may change in parallel with other packages that share them.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub shares: Vec<Text>,
    /// The packages whose changes this package starts from.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub needs: Vec<Text>,
    /// The checks that this package and its dependents have to pass.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub checks: Vec<Text>,
    /// The package's agent, or a list in which each failed attempt moves to the next agent.
    #[schemars(with = "Option<AgentKey>")]
    pub agent: Option<Spanned<AgentKey>>,
    /// Short for an agent with only a command.
    #[schemars(with = "Option<String>")]
    pub command: Option<Text>,
    #[schemars(with = "Option<i64>")]
    pub candidates: Option<Spanned<i64>>,
    #[schemars(with = "Option<String>")]
    pub reviewer: Option<Text>,
    /// The most rounds of review for one change. Default: as many as `limits.attempts` allows.
    #[schemars(with = "Option<i64>")]
    pub review_rounds: Option<Spanned<i64>>,
    /// The commit message for the package's change. Default: the one that the agent proposes.
    #[schemars(with = "Option<String>")]
    pub message: Option<Text>,
    /// A shell command that checks this package, and is dropped with it.
    #[schemars(with = "Option<String>")]
    pub check: Option<Text>,
    /// If the package fails, the run goes on without it.
    #[serde(default)]
    pub optional: bool,
}

pub(super) fn parse<T: serde::de::DeserializeOwned>(
    source: &SettingsFile,
) -> Result<T, SettingsError> {
    toml::from_str(&source.text).map_err(|error| source.explain(&error))
}
