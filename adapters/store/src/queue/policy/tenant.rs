//! Checks a run against the policy of its tenant.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use ropewalk_topology::{
    Agent, AgentKind, Assignee, Grants, HeaderTemplate, Host, Limits, PathSet, Plan, RepoPath, Usd,
};
use serde::Deserialize;

use super::deserialize;
use super::forge::TenantForge;
use super::intake::IntakeSettings;
use super::risk_class::RiskClasses;
use super::violation::{PolicyViolation, require_at_most, require_listed, require_repository};
use crate::queue::job::QueuedJob;

/// What one tenant may do. Anything that a list does not name is refused.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TenantPolicy {
    /// The tenant's weight. Busy tenants get daemons' slots in proportion to their shares.
    pub share: NonZeroU32,
    /// How many of the tenant's runs the queue may hold, not counting those that were set aside.
    pub max_queued: u32,
    /// What the tenant may spend in a day, from midnight UTC. `None` means no cap.
    #[serde(deserialize_with = "deserialize::optional_dollars")]
    pub daily_usd: Option<Usd>,
    /// The allowed repositories, as URLs or as paths of checkouts on the daemons' machines.
    pub repositories: Vec<String>,
    /// The further repositories that may be fetched as submodules, and cannot be submitted.
    submodules: Vec<String>,
    /// The forges whose kind and token are not left to the daemon's usual variables.
    pub forges: Vec<TenantForge>,
    /// These paths are added to the `forbid` of every plan.
    #[serde(deserialize_with = "deserialize::patterns")]
    forbid: PathSet,
    pub(super) pull_requests: bool,
    /// Which issues become runs. `None` means that no repository is watched.
    pub intake: Option<IntakeSettings>,
    pub(super) risk_classes: RiskClasses,

    // The highest values that a plan's `limits` may have.
    #[serde(deserialize_with = "deserialize::dollars")]
    usd: Usd,
    jobs: u32,
    attempts: u32,
    #[serde(deserialize_with = "deserialize::duration")]
    timeout: Duration,

    /// The allowed kinds of agent: the names of presets, `built-in` and `command`. An `acp` agent
    /// counts as a `command`, because it can be any program.
    agents: Vec<String>,
    /// `None` allows every model.
    models: Option<Vec<String>>,
    base_urls: Vec<String>,
    /// The variables that may hold an API key, or that a header's value may refer to.
    api_key_envs: Vec<String>,
    /// The names of the allowed headers, in lower case. A header can select the account that pays.
    headers: Vec<String>,
    /// Whether a plan may set its own prices, which could make its calls look free.
    prices: bool,
    /// Whether an agent may use the operator's own sign-in, whose calls bypass the gateway.
    login: bool,
    /// The allowed words in a preset's `args`, which can change any of its CLI's settings.
    args: Vec<String>,
    /// Whether a preset may run the repository's own hooks.
    hooks: bool,
    /// The allowed commands and URLs of MCP servers. The daemon itself connects to a URL.
    mcp: Vec<String>,

    /// The allowed setup commands. They must match exactly, because setup has the network at base.
    setups: Vec<String>,
    /// The allowed images, without their digests. The daemon pulls them with its own credentials.
    images: Vec<String>,
    #[serde(deserialize_with = "deserialize::paths")]
    carry: Vec<RepoPath>,
    /// These paths must match exactly, because a link in an allowed directory could lead anywhere.
    reads: Vec<PathBuf>,
    env: Vec<String>,
    network: Vec<Host>,
}

impl Default for TenantPolicy {
    fn default() -> Self {
        let limits = Limits::default();
        Self {
            share: NonZeroU32::MIN,
            max_queued: 1000,
            daily_usd: None,
            repositories: Vec::new(),
            submodules: Vec::new(),
            forges: Vec::new(),
            forbid: PathSet::default(),
            risk_classes: RiskClasses::default(),
            pull_requests: false,
            intake: None,
            usd: limits.usd,
            jobs: limits.jobs,
            attempts: limits.attempts,
            timeout: limits.timeout(),
            agents: Vec::new(),
            models: None,
            base_urls: Vec::new(),
            api_key_envs: Vec::new(),
            headers: Vec::new(),
            prices: false,
            login: false,
            args: Vec::new(),
            hooks: false,
            mcp: Vec::new(),
            setups: Vec::new(),
            images: Vec::new(),
            carry: Vec::new(),
            reads: Vec::new(),
            env: Vec::new(),
            network: Vec::new(),
        }
    }
}

impl TenantPolicy {
    /// Returns the URLs of the repositories whose labelled issues become runs.
    pub fn watched_repositories(&self) -> Vec<&str> {
        match self.intake.as_ref().map(|intake| &intake.repositories) {
            None => Vec::new(),
            Some(Some(named)) => named.iter().map(String::as_str).collect(),
            Some(None) => {
                let all = self.repositories.iter().map(String::as_str);
                all.filter(|location| !location.starts_with('/')).collect()
            }
        }
    }

    pub(super) fn add_forbidden_paths(&self, plan: &mut Plan) {
        let patterns = plan.forbid.patterns().iter().chain(self.forbid.patterns());
        plan.forbid = patterns.cloned().collect();
    }

    pub(super) fn check_repository(&self, repository: &str) -> Result<(), PolicyViolation> {
        require_repository("repositories", repository, self.repositories.iter())
    }

    pub(super) fn check_submodule(&self, url: &str) -> Result<(), PolicyViolation> {
        let allowed = self.submodules.iter().chain(&self.repositories);
        require_repository("submodules", url, allowed)
    }

    pub(super) fn check_run(
        &self,
        job: &QueuedJob,
        plan: &Plan,
        limits: Limits,
    ) -> Result<(), PolicyViolation> {
        self.check_repository(&job.repository)?;
        self.check_limits(limits)?;
        if job.pull_request.is_some() && !self.pull_requests {
            return Err(PolicyViolation::new("pull_requests", "pull requests"));
        }
        self.check_risk_class(&job.repository, plan)?;
        self.check_plan(plan)
    }

    fn check_risk_class(&self, repository: &str, plan: &Plan) -> Result<(), PolicyViolation> {
        let Some(required) = self.risk_classes.for_repository(repository) else {
            return Ok(());
        };
        let key = format!("risk_classes.{}", required.name);
        let class = plan.risk_class.as_ref();
        if !class.is_some_and(|class| class.is_as_strict_as(&required)) {
            let what = "a plan that was submitted before its risk class was added or tightened";
            return Err(PolicyViolation::new(&key, what));
        }
        if let Some(id) = required.check_missing_from(plan) {
            let what = format!(
                "a plan in which the check {id} is not the command {:?}, which has to pass",
                required.checks[id]
            );
            return Err(PolicyViolation::new(&format!("{key}.checks"), what));
        }
        Ok(())
    }

    fn check_limits(&self, limits: Limits) -> Result<(), PolicyViolation> {
        require_at_most("usd", "a budget", limits.usd, self.usd)?;
        if let Some(cap) = self.daily_usd {
            require_at_most("daily_usd", "a budget", limits.usd, cap)?;
        }
        require_at_most("jobs", "a job limit", limits.jobs, self.jobs)?;
        require_at_most("jobs", "a check limit", limits.checks_at_once(), self.jobs)?;
        require_at_most(
            "attempts",
            "an attempt limit",
            limits.attempts,
            self.attempts,
        )?;
        require_at_most(
            "timeout",
            "a timeout in seconds",
            limits.timeout().as_secs(),
            self.timeout.as_secs(),
        )
    }

    fn check_plan(&self, plan: &Plan) -> Result<(), PolicyViolation> {
        let is_in_plan = |pattern| plan.forbid.patterns().contains(pattern);
        if !self.forbid.patterns().iter().all(is_in_plan) {
            let what = "a plan that was submitted before `forbid` grew";
            return Err(PolicyViolation::new("forbid", what));
        }
        let worktree = &plan.worktree;
        require_listed("setups", "the setup command", &worktree.setup, &self.setups)?;
        require_listed(
            "setups",
            "the warmup command",
            &worktree.warmup,
            &self.setups,
        )?;
        let images: Vec<String> = plan.images().map(|image| image.name().into()).collect();
        require_listed("images", "the image", &images, &self.images)?;
        require_listed("carry", "carrying", &worktree.carry, &self.carry)?;
        self.check_hosts(&worktree.network)?;
        self.check_grants(&plan.sandbox)?;
        for check in plan.checks.values() {
            self.check_grants(&check.sandbox)?;
        }
        for server in plan.mcp.values() {
            require_listed("mcp", "the MCP server", [server.location()], &self.mcp)?;
            self.check_headers(server.headers())?;
            self.check_grants(&server.sandbox)?;
        }
        for agent in plan.agents.values() {
            self.check_agent(agent)?;
        }
        for package in plan.packages.values() {
            if matches!(package.agent, Assignee::Command(_)) {
                plan.agents_of(package)
                    .try_for_each(|agent| self.check_agent(&agent))?;
            }
        }
        Ok(())
    }

    fn check_agent(&self, agent: &Agent) -> Result<(), PolicyViolation> {
        let kind = match &agent.driver {
            AgentKind::Command(_) | AgentKind::Acp(_) => "command".to_owned(),
            AgentKind::BuiltIn(_) => "built-in".to_owned(),
            AgentKind::Preset(preset) => preset.to_string(),
        };
        require_listed("agents", "the agent", [&kind], &self.agents)?;
        if agent.login.is_some() && !self.login {
            return Err(PolicyViolation::new("login", "an agent's own sign-in"));
        }
        require_listed("args", "the argument", &agent.args, &self.args)?;
        if agent.hooks && !self.hooks {
            return Err(PolicyViolation::new("hooks", "the repository's own hooks"));
        }
        let calls_a_model = agent.login.is_some() || agent.route.is_some();
        if calls_a_model && let Some(models) = &self.models {
            let model = agent.model.clone().unwrap_or_default();
            require_listed("models", "the model", [&model], models)?;
        }
        self.check_route(agent)?;
        self.check_grants(&agent.sandbox)
    }

    /// Checks how the agent reaches its model through the gateway, if it does.
    fn check_route(&self, agent: &Agent) -> Result<(), PolicyViolation> {
        let Some(route) = &agent.route else {
            return Ok(());
        };
        require_listed(
            "base_urls",
            "the base URL",
            &route.base_url,
            &self.base_urls,
        )?;
        if let Some(variable) = &route.api_key_env {
            self.check_key_variable(variable)?;
        }
        self.check_headers(route.headers.iter())?;
        if route.price.is_some() && !self.prices {
            return Err(PolicyViolation::new("prices", "a plan's own prices"));
        }
        Ok(())
    }

    fn check_headers<'a>(
        &self,
        headers: impl Iterator<Item = (&'a String, &'a HeaderTemplate)>,
    ) -> Result<(), PolicyViolation> {
        for (name, value) in headers {
            require_listed("headers", "the header", [name], &self.headers)?;
            for variable in value.variables() {
                self.check_key_variable(variable)?;
            }
        }
        Ok(())
    }

    fn check_key_variable(&self, name: &str) -> Result<(), PolicyViolation> {
        let name = name.to_owned();
        require_listed(
            "api_key_envs",
            "the key variable",
            [&name],
            &self.api_key_envs,
        )
    }

    fn check_grants(&self, grants: &Grants) -> Result<(), PolicyViolation> {
        // Every field is named, so that a new kind of grant cannot go unchecked.
        let Grants {
            reads,
            env,
            network,
        } = grants;
        require_listed("reads", "reading", reads, &self.reads)?;
        require_listed("env", "the variable", env, &self.env)?;
        self.check_hosts(network)
    }

    fn check_hosts(&self, hosts: &[Host]) -> Result<(), PolicyViolation> {
        let names = |hosts: &[Host]| hosts.iter().map(Host::to_string).collect::<Vec<_>>();
        require_listed("network", "the host", &names(hosts), &names(&self.network))
    }
}
