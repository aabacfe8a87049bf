//! The plan, both as people write it and as it is stored in the log after validation.

mod agent_list;
mod agent_settings;
mod agents;
mod allowlist;
mod base_commit;
mod checks;
mod criteria;
mod dependencies;
mod directive;
mod each;
mod grants;
mod headers;
mod large_file;
mod layers;
mod mcp;
mod overlap;
mod packages;
mod planner_draft;
mod project_updates;
mod prompt_settings;
mod risk_class;
mod schema;
mod services;
mod settings_file;
mod toml_errors;
mod toml_file;
mod topology;
mod validation;
mod values;
mod warnings;

use std::collections::HashSet;
use std::time::Duration;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use agent_settings::{ActionFormat, AgentSettings};
pub(crate) use allowlist::RUNNER_SETTINGS;
pub use allowlist::{Allowlist, Violation, WriteDenial};
pub use base_commit::{BaseCommit, ContentFilter};
pub use criteria::Criterion;
pub use directive::ManagerDirective;
pub(crate) use directive::{CallKind, MAX_ADDED_PACKAGES};
pub use layers::SettingsLayer;
pub(crate) use mcp::TOOL_SEPARATOR;
pub use mcp::{McpServer, McpTransport};
pub(crate) use planner_draft::answer_as_file;
pub use prompt_settings::{PromptPart, PromptSettings};
pub use risk_class::RiskClass;
pub use schema::plan_schema;
pub use settings_file::{MAX_SOURCE_BYTES, SettingsError, SettingsFile, SettingsOrigin};
pub use topology::Topology;
pub use validation::LayeredPlan;

use crate::{
    AgentPreset, CheckId, Grants, PackageId, PathSet, Pattern, Provider, ProviderRoute, RepoPath,
    Secrets, Service, Usd, WorktreeSpec,
};

/// A validated plan. Every name in it resolves, and its dependencies have no cycle.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    /// What the run should achieve. It also names the branch.
    pub goal: String,
    /// What every worker must keep to.
    pub contract: String,
    /// The statements that each need evidence about the final tree.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub criteria: Vec<Criterion>,
    /// How the packages become sessions and dependencies.
    pub topology: Topology,
    /// The agent for packages and roles that name none. Of a list, this is the first agent.
    pub agent: Option<String>,
    /// The agents that follow `agent`, if the plan gives a list.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fallback_agents: Vec<String>,
    /// The agent that drafts the packages, if the plan names one. [`Plan::planner`] applies the
    /// default.
    pub planner: Option<String>,
    /// The agent that calls attempts, if the plan names one. [`Plan::manager`] applies the default.
    pub manager: Option<String>,
    /// The agent that may reject the result.
    pub judge: JudgeSetting,
    /// The reviewer for packages that name none.
    pub reviewer: Option<String>,
    /// The most rounds of review for packages that give no number.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub review_rounds: Option<u32>,
    /// The number of candidates for packages that give none.
    pub candidates: Option<u32>,
    /// Paths that exist at base, and that may not change.
    pub protect: PathSet,
    /// Paths that may not change or appear, whether or not they exist.
    pub forbid: PathSet,
    /// Tests that may go missing from a JUnit report. `*` stands for any text.
    pub retire: Vec<String>,
    /// The user's additions to the prompts, and the parts to leave out.
    pub prompts: PromptSettings,
    /// The limits as the plan gives them. The user can amend a run's limits later.
    pub limits: Limits,
    /// The command that formats a worktree after each attempt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub format: Option<String>,
    /// How worktrees are set up.
    pub worktree: WorktreeSpec,
    /// What every sandboxed command is granted.
    pub sandbox: Grants,
    /// The services that checks and agents may list, by name.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub services: IndexMap<String, Service>,
    /// The MCP servers that agents may list, by name.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub mcp: IndexMap<String, McpServer>,
    /// The agents, by name.
    pub agents: IndexMap<String, Agent>,
    /// The checks, starting with those of the project's settings.
    pub checks: IndexMap<CheckId, Check>,
    /// The packages, in plan order.
    pub packages: IndexMap<PackageId, Package>,
    /// The dependencies that validation added, because two allowlists could match the same path.
    pub overlaps: Vec<Overlap>,
    /// The ids of the `[[packages]]` tables whose `each` matched nothing at the base.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unmatched: Vec<PackageId>,
    /// The bounds that the queue's policy sets on the result. No settings file can set them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub risk_class: Option<RiskClass>,
}

/// Whether a model has to accept the result.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JudgeSetting {
    /// The plan does not say. A drafted plan gets a judge if no check proves its change, or if a
    /// criterion has no check. Other plans get none.
    #[default]
    Unset,
    /// The plan turns the judge off.
    Off,
    /// The named agent is the judge.
    Agent(String),
}

/// The limits on a run's concurrency, time and cost.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// How many agents and checks may run at once. If `checks` is set, this counts agents only.
    pub jobs: u32,
    /// How many checks may run at once, if checks have slots of their own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checks: Option<u32>,
    /// How many attempts each package gets.
    pub attempts: u32,
    /// The time limit for each attempt, each check and setup.
    pub timeout_ms: u64,
    /// The budget for the whole run.
    #[serde(rename = "usd_micros")]
    pub usd: Usd,
    /// How long to wait for a subscription's usage limit to reset. It is 0 if the plan does not
    /// say.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub wait_ms: u64,
    /// How many CPUs each command may use. `None` means all of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpus: Option<u32>,
}

/// A unit of work that one worker does.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Package {
    /// What the package's agent should do.
    pub task: String,
    /// The paths that the package may change.
    pub writes: PathSet,
    /// Paths that the package may change in parallel with other packages that share them.
    pub shares: PathSet,
    /// The packages whose changes this package starts from.
    pub needs: Vec<PackageId>,
    /// The checks that this package and its dependents have to pass.
    pub checks: Vec<CheckId>,
    /// Who makes the first attempt.
    pub agent: Assignee,
    /// The agents that take over in turn, one after each failed attempt. The last one stays.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fallback_agents: Vec<String>,
    /// How many candidates compete in each attempt.
    pub candidates: u32,
    /// The agent that reviews the package's change, if any.
    pub reviewer: Option<String>,
    /// The most rounds of review for one change, or `None` if only `limits.attempts` bounds them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub review_rounds: Option<u32>,
    /// Whether the run goes on without the package if it fails.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub optional: bool,
    /// The commit message for the package's change, if the plan gives one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The file or folder that the package is about, if it was expanded from a table with `each`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub item: Option<Item>,
}

/// One match of a package's `each` patterns.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Item {
    /// The `id` of the `[[packages]]` table that was expanded.
    pub group: PackageId,
    /// The file or folder, which commands get as `$ROPEWALK_ITEM`.
    pub path: RepoPath,
}

/// Who does a package's work.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Assignee {
    /// One of the plan's agents.
    Named(String),
    /// A shell command that the package gives directly.
    Command(String),
}

/// The definition of an agent.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Agent {
    /// What is run.
    pub driver: AgentKind,
    /// The model to ask for, or `None` to leave the choice to the command or the CLI.
    pub model: Option<String>,
    /// How the gateway reaches the provider. This is `None` for a command that calls no model, and
    /// for a preset that uses its own sign-in.
    pub route: Option<ProviderRoute>,
    /// The provider that a preset is signed in to, if it uses its own sign-in.
    pub login: Option<Provider>,
    /// More arguments for a preset's CLI.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<String>,
    /// Whether a preset's CLI runs the repository's own hooks.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub hooks: bool,
    /// The services that are started for each attempt, in this order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<Service>,
    /// The names of the MCP servers whose listed tools the agent is offered.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mcp: Vec<String>,
    /// What this agent is granted, in addition to the plan's grants.
    pub sandbox: Grants,
}

/// What is run for an agent.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AgentKind {
    /// A shell command.
    Command(String),
    /// A shell command that starts an agent that speaks the Agent Client Protocol.
    Acp(String),
    /// An agent CLI that Ropewalk knows how to drive.
    Preset(AgentPreset),
    /// Ropewalk's own agent.
    BuiltIn(AgentSettings),
}

/// A command that has to pass on the result.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Check {
    /// The shell command.
    pub run: String,
    /// What the check has to show.
    pub expect: Expect,
    /// The package that supplies the check's test.
    pub written_by: Option<PackageId>,
    /// Whether the command and its output are kept from workers. Failing a hidden check gets no
    /// retry.
    pub hidden: bool,
    /// The JUnit XML that the command writes: a file, a pattern or a directory.
    pub junit: Option<Pattern>,
    /// A shell command that runs only the tests that the file `$ROPEWALK_TESTS` names. It is used
    /// to search for a culprit, and never for the verdict.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub only: Option<String>,
    /// How often a red result is run again.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub retries: u32,
    /// The value that the plan gives. [`Plan::is_exclusive`] applies the default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exclusive: Option<bool>,
    /// The package that defines this check in its `check` key. The check is dropped with it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<PackageId>,
    /// The owner's item, which the command gets as `$ROPEWALK_ITEM`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub item: Option<RepoPath>,
    /// The services that are started for each execution, in this order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<Service>,
    /// What this check is granted, in addition to the plan's grants.
    pub sandbox: Grants,
}

/// What a check has to show.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Expect {
    /// The check passes on the result.
    #[default]
    Pass,
    /// The check fails without the fix and passes with it.
    FailToPass,
    /// Tests that fail at base may go on failing. Any other failure is red. This needs `junit`.
    NoWorse,
}

impl Expect {
    /// Returns the value as a plan spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Pass => "pass",
            Self::FailToPass => "fail-to-pass",
            Self::NoWorse => "no-worse",
        }
    }
}

/// A dependency between two packages whose allowlists could match the same path.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Overlap {
    /// The package that goes first.
    pub earlier: PackageId,
    /// The package that starts from the earlier one's change.
    pub later: PackageId,
    /// A path that both packages could write, or `None` if their patterns were too complex to
    /// compare.
    pub path: Option<RepoPath>,
}

impl Plan {
    /// Returns the definition of each agent that may do a package's work, in the order in which
    /// they are tried. A run's `agent_for` says which of them works now.
    pub fn agents_of(&self, package: &Package) -> impl Iterator<Item = Agent> {
        (0..=package.fallback_agents.len()).map(|failures| self.agent_after(package, failures))
    }

    /// Returns the definition of the agent that works after `failures` failed attempts.
    pub(crate) fn agent_after(&self, package: &Package, failures: usize) -> Agent {
        match &package.agent {
            Assignee::Named(first) => {
                self.agents[package.listed_agent(failures).unwrap_or(first)].clone()
            }
            Assignee::Command(command) => {
                let driver = AgentKind::Command(command.clone());
                Agent {
                    driver,
                    model: None,
                    route: None,
                    login: None,
                    args: Vec::new(),
                    hooks: false,
                    services: Vec::new(),
                    mcp: Vec::new(),
                    sandbox: Grants::default(),
                }
            }
        }
    }

    /// Returns the named agents that a run of this plan can start.
    pub fn agents_in_use(&self) -> impl Iterator<Item = (&String, &Agent)> {
        let mut used: HashSet<&str> = [self.manager(), self.judge()]
            .into_iter()
            .flatten()
            .collect();
        if self.packages.is_empty() {
            used.extend(self.planner());
            used.extend(self.default_agents());
        }
        for package in self.packages.values() {
            used.extend(package.reviewer.as_deref());
            used.extend(package.agent_names());
        }
        self.agents
            .iter()
            .filter(move |(name, _)| used.contains(name.as_str()))
    }

    /// Returns the name of the agent that would draft the packages.
    pub fn planner(&self) -> Option<&str> {
        self.planner.as_deref().or(self.default_read_only_agent())
    }

    /// Returns the name of the manager, or `None` if the topology has no manager.
    pub fn manager(&self) -> Option<&str> {
        self.manager
            .as_deref()
            .or(self.default_read_only_agent())
            .filter(|_| self.topology.rules().has_manager)
    }

    /// Returns the name of the judge, if there is one.
    pub fn judge(&self) -> Option<&str> {
        match &self.judge {
            JudgeSetting::Agent(name) => Some(name),
            JudgeSetting::Unset | JudgeSetting::Off => None,
        }
    }

    /// Returns every path that may not change, vanish or appear.
    pub fn protection(&self) -> PathSet {
        let both = self.protect.patterns().iter().chain(self.forbid.patterns());
        both.cloned().collect::<PathSet>().covering_dirs()
    }

    /// Returns the packages that are responsible for making a check pass: those that list it,
    /// except its writer.
    pub fn fixers(&self, check: &CheckId) -> impl Iterator<Item = &PackageId> {
        let writer = self.checks[check].written_by.as_ref();
        let fixes =
            move |id, package: &Package| package.checks.contains(check) && Some(id) != writer;
        // Only its owner lists a check that has one, so the other packages need not be searched.
        let owner = self.checks[check].owner.as_ref();
        let candidates = match owner.and_then(|owner| self.packages.get_index_of(owner)) {
            Some(index) => &self.packages[index..=index],
            None => &self.packages[..],
        };
        candidates
            .iter()
            .filter(move |(id, package)| fixes(id, package))
            .map(|(id, _)| id)
    }

    /// Returns the checks whose test this package supplies.
    pub fn written_by(&self, package: &PackageId) -> impl Iterator<Item = &CheckId> {
        self.checks
            .iter()
            .filter(move |(_, check)| check.written_by.as_ref() == Some(package))
            .map(|(id, _)| id)
    }

    /// Returns the environment variables that any grant passes through.
    pub fn passed_env(&self) -> Vec<String> {
        let agents = self.agents.values().map(|agent| &agent.sandbox);
        let checks = self.checks.values().map(|check| &check.sandbox);
        agents
            .chain(checks)
            .chain(self.mcp.values().map(|server| &server.sandbox))
            .chain([&self.sandbox])
            .flat_map(|grants| grants.env.clone())
            .collect()
    }

    /// Redacts secrets from all text that a person typed freely. Commands get their secrets back
    /// when they run.
    pub fn redact(&mut self, secrets: &Secrets) {
        for service in self.services_mut() {
            let commands = service.run.iter_mut().chain(&mut service.ready);
            for text in commands.chain(service.env.values_mut()) {
                *text = secrets.insert_placeholders(text);
            }
        }
        let mut prose = vec![&mut self.goal, &mut self.contract];
        prose.extend(
            self.criteria
                .iter_mut()
                .map(|criterion| &mut criterion.text),
        );
        let mut commands = Vec::new();
        let PromptSettings {
            worker,
            planner,
            manager,
            reviewer,
            judge,
            omit: _,
        } = &mut self.prompts;
        prose.extend(
            [worker, planner, manager, reviewer, judge]
                .into_iter()
                .flatten(),
        );
        commands.extend(&mut self.format);
        commands.extend(&mut self.worktree.setup);
        commands.extend(&mut self.worktree.warmup);
        for check in self.checks.values_mut() {
            commands.push(&mut check.run);
            commands.extend(&mut check.only);
        }
        for server in self.mcp.values_mut() {
            let (McpTransport::Command(location) | McpTransport::Http { url: location, .. }) =
                &mut server.transport;
            commands.push(location);
        }
        for agent in self.agents.values_mut() {
            commands.extend(&mut agent.args);
            if let AgentKind::Command(command) | AgentKind::Acp(command) = &mut agent.driver {
                commands.push(command);
            }
        }
        for package in self.packages.values_mut() {
            prose.push(&mut package.task);
            prose.extend(&mut package.message);
            if let Assignee::Command(command) = &mut package.agent {
                commands.push(command);
            }
        }
        for text in prose {
            *text = secrets.redact_text(text);
        }
        for command in commands {
            *command = secrets.insert_placeholders(command);
        }
    }

    /// Returns a package's position in the plan. Panics if the plan has no such package.
    pub fn index_of(&self, package: &PackageId) -> usize {
        self.packages
            .get_index_of(package)
            .expect("validation and the reducer refuse unknown packages")
    }

    /// Returns the id of the package at a position in the plan. Panics if the position is out of
    /// range.
    pub fn id_at(&self, index: usize) -> &PackageId {
        self.packages
            .get_index(index)
            .expect("positions come from this plan")
            .0
    }
}

impl Limits {
    /// Returns how many checks may run at once.
    pub fn checks_at_once(&self) -> u32 {
        self.checks.unwrap_or(self.jobs)
    }

    /// Returns the time limit for each attempt, each check and setup.
    pub fn timeout(&self) -> Duration {
        Duration::from_millis(self.timeout_ms)
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            jobs: 4,
            checks: None,
            attempts: 2,
            timeout_ms: 30 * 60 * 1000,
            usd: Usd::from_micros(20_000_000),
            wait_ms: 0,
            cpus: None,
        }
    }
}

impl Agent {
    /// Returns whether a model drives this agent. Such an agent continues from its own edits,
    /// whereas a command starts each attempt with a clean worktree.
    pub fn is_model_driven(&self) -> bool {
        !matches!(self.driver, AgentKind::Command(_))
    }

    /// Returns whether this agent is granted more than the plan grants to every command. Only the
    /// user may give such an agent work.
    pub fn has_grants(&self) -> bool {
        // The agent is destructured so that a new grant cannot be overlooked here.
        let Self {
            driver: _,
            model: _,
            route: _,
            services: _,
            login,
            args,
            hooks,
            mcp,
            sandbox,
        } = self;
        login.is_some()
            || *hooks
            || !mcp.is_empty()
            || !args.is_empty()
            || *sandbox != Grants::default()
    }
}
