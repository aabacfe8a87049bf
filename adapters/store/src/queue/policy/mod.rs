//! The operator's policy: the queue's limits, and what each tenant's plans may ask for.

mod deserialize;
mod forge;
mod intake;
mod risk_class;
mod tenant;
mod violation;
mod webhook;

use std::collections::BTreeMap;
use std::time::Duration;

use ropewalk_topology::{Limits, Plan, SettingsError, SettingsFile, Tenant, Usd};
use serde::Deserialize;

pub use self::forge::{TenantForge, TenantForgeKind};
pub use self::intake::IntakeSettings;
pub use self::tenant::TenantPolicy;
pub use self::violation::PolicyViolation;
use self::violation::{require_at_most, require_repository};
pub use self::webhook::WebhookSettings;
use super::job::QueuedJob;

/// The contents of the operator's policy file.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct QueuePolicy {
    /// How many runs the queue may hold, not counting those that were set aside.
    pub max_queued: u32,
    /// What all tenants together may spend in a day, from midnight UTC. `None` means no cap.
    #[serde(deserialize_with = "deserialize::optional_dollars")]
    pub daily_usd: Option<Usd>,
    /// How long a finished run is kept before it is deleted.
    #[serde(rename = "keep", deserialize_with = "deserialize::duration")]
    pub retention: Duration,
    /// The webhook of each tenant that has one. The operator may have one too.
    pub webhooks: BTreeMap<Tenant, WebhookSettings>,
    /// The URLs that the operator's own runs may fetch as submodules, if the policy lists them.
    submodules: Option<Vec<String>>,
    tenants: BTreeMap<Tenant, TenantPolicy>,
}

impl Default for QueuePolicy {
    fn default() -> Self {
        Self {
            max_queued: 10_000,
            daily_usd: None,
            retention: Duration::from_hours(30 * 24),
            webhooks: BTreeMap::new(),
            submodules: None,
            tenants: BTreeMap::new(),
        }
    }
}

impl QueuePolicy {
    /// Parses a policy file. An error points to the place in the file.
    pub fn parse(file: &SettingsFile) -> Result<Self, SettingsError> {
        let policy: Self = toml::from_str(&file.text).map_err(|error| file.explain(&error))?;
        if policy.tenants.contains_key(&Tenant::operator()) {
            return Err(file.refuse(
                0..0,
                "the operator cannot be given a tenant's policy",
                "give that tenant another name",
            ));
        }
        let is_known =
            |tenant: &&Tenant| tenant.is_operator() || policy.tenants.contains_key(tenant);
        if let Some(tenant) = policy.webhooks.keys().find(|tenant| !is_known(tenant)) {
            return Err(file.refuse(
                0..0,
                format!("[webhooks.{tenant}] names a tenant that the policy does not have"),
                format!("correct the name, or add [tenants.{tenant}]"),
            ));
        }
        policy.validate_intake(file)?;
        for tenant in policy.tenants.values() {
            tenant.risk_classes.validate(file, &tenant.repositories)?;
        }
        Ok(policy)
    }

    /// Refuses an `intake` table that could start no run, or that would start two for one issue.
    fn validate_intake(&self, file: &SettingsFile) -> Result<(), SettingsError> {
        let mut watchers = BTreeMap::new();
        for (tenant, policy) in &self.tenants {
            let Some(intake) = &policy.intake else {
                continue;
            };
            let refuse = |problem: &str, fix: &str| {
                Err(file.refuse(0..0, format!("[tenants.{tenant}.intake] {problem}"), fix))
            };
            if !policy.pull_requests {
                let fix = "give the tenant `pull_requests = true`";
                return refuse("would open pull requests, which the tenant may not", fix);
            }
            if policy.watched_repositories().is_empty() {
                let fix = "add a repository's URL to the tenant's `repositories`";
                return refuse("has no repository to watch", fix);
            }
            for url in policy.watched_repositories() {
                if url.starts_with('/') || policy.check_repository(url).is_err() {
                    let problem = format!("watches {url}, which is not among the tenant's URLs");
                    return refuse(&problem, "add its URL to the tenant's `repositories`");
                }
                let name = url.trim_end_matches('/').trim_end_matches(".git");
                let watched = (name.to_lowercase(), intake.label.to_lowercase());
                if let Some(other) = watchers.insert(watched, tenant) {
                    let problem = format!("watches {url}, as {other} does with the same label");
                    return refuse(&problem, "list it once, or choose another `label`");
                }
            }
        }
        Ok(())
    }

    /// Lists the tenants, without the operator.
    pub fn tenants(&self) -> impl Iterator<Item = &Tenant> {
        self.tenants.keys()
    }

    /// Returns a tenant's policy, or `None` for the operator and for an unknown tenant.
    pub fn tenant_policy(&self, tenant: &Tenant) -> Option<&TenantPolicy> {
        self.tenants.get(tenant)
    }

    /// Whether the overall daily cap or a cap of its own applies to the tenant.
    pub fn has_daily_cap(&self, tenant: &Tenant) -> bool {
        let tenant_cap = self
            .tenant_policy(tenant)
            .and_then(|policy| policy.daily_usd);
        self.daily_usd.is_some() || tenant_cap.is_some()
    }

    /// Checks that the tenant may use a repository. Call this before the repository is opened.
    pub fn check_repository(
        &self,
        tenant: &Tenant,
        repository: &str,
    ) -> Result<(), PolicyViolation> {
        self.check_tenant(tenant, |policy| policy.check_repository(repository))
    }

    /// Checks that a tenant's run may fetch a submodule. Call this before the URL is contacted.
    ///
    /// The URL comes from a repository, and is fetched with the daemon's credentials. So it has to be
    /// listed, unless it is on a server and the daemon has no tenant whose repository it could be.
    pub fn check_submodule(
        &self,
        tenant: &Tenant,
        url: &str,
        is_on_server: bool,
    ) -> Result<(), PolicyViolation> {
        if !tenant.is_operator() {
            return self.check_tenant(tenant, |policy| policy.check_submodule(url));
        }
        if is_on_server && self.tenants.is_empty() && self.submodules.is_none() {
            return Ok(());
        }
        require_repository("submodules", url, self.submodules.iter().flatten())
    }

    /// Gives a new run's plan its risk class, and adds the paths that the tenant must not change to
    /// its `forbid`. Neither the plan, nor a planner, nor an approval can then allow those paths.
    pub fn restrict_plan(&self, job: &QueuedJob, plan: &mut Plan) {
        if let Some(policy) = self.tenant_policy(&job.tenant) {
            policy.add_forbidden_paths(plan);
            plan.set_risk_class(policy.risk_classes.for_repository(&job.repository));
        }
    }

    /// Checks everything that a run asks for. `limits` are the plan's limits, or what the user has
    /// changed them to.
    pub fn check_run(
        &self,
        job: &QueuedJob,
        plan: &Plan,
        limits: Limits,
    ) -> Result<(), PolicyViolation> {
        if let Some(cap) = self.daily_usd {
            require_at_most("daily_usd", "a budget", limits.usd, cap)?;
        }
        self.check_tenant(&job.tenant, |policy| policy.check_run(job, plan, limits))
    }

    /// Applies `check` to the tenant's policy. The operator has none and passes. An unknown tenant
    /// is refused.
    fn check_tenant(
        &self,
        tenant: &Tenant,
        check: impl FnOnce(&TenantPolicy) -> Result<(), PolicyViolation>,
    ) -> Result<(), PolicyViolation> {
        let table = format!("tenants.{tenant}");
        match self.tenant_policy(tenant) {
            Some(policy) => check(policy).map_err(|violation| violation.in_table(&table)),
            None if tenant.is_operator() => Ok(()),
            None => Err(PolicyViolation::new(&table, format!("the tenant {tenant}"))),
        }
    }
}
