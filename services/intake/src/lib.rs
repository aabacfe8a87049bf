//! Turns labelled issues into runs, and follows up on their pull requests until those are merged
//! or closed.
//!
//! A daemon runs [`Intake`], which polls each repository that the policy names. A webhook only
//! makes the next poll come sooner. Each poll compares an issue's stored record with the forge and
//! with the issue's run, and takes the next step. `rules` decides and does no I/O, and `issue_sync`
//! reads and acts.

mod error;
mod issue_sync;
mod record;
mod repository;
mod repository_poller;
mod rules;
mod tenant_poller;
pub mod webhooks;

use std::collections::BTreeMap;
use std::time::Duration;

use ropewalk_runs::policy;
use ropewalk_store::{QueuePolicy, Store, TenantPolicy};
use ropewalk_topology::Tenant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use crate::tenant_poller::TenantPoller;

const POLICY_RECHECK_INTERVAL: Duration = Duration::from_secs(1);
/// The leases run out by themselves, so a store that is down must not delay a daemon's stop.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(1);

/// One daemon's part in watching the tenants' repositories. Of the daemons that share a store, one
/// at a time polls for each tenant.
pub struct Intake {
    /// The store that has the policy, the queue and the records of issues.
    pub store: Store,
    /// How long the daemon may be silent before another takes over its polling.
    pub lease: Duration,
    /// Writes one line for the operator.
    pub log: fn(&str),
}

/// The task of each tenant that watches repositories, and the policy that it was started with.
type TenantTasks = BTreeMap<Tenant, (TenantPolicy, AbortOnDropHandle<()>)>;

impl Intake {
    /// Polls until `stop` is cancelled, and follows any change of the policy.
    pub async fn run(self, stop: &CancellationToken) {
        let holder = Uuid::new_v4().to_string();
        let mut tasks = TenantTasks::new();
        let follow_policy = async {
            loop {
                // The daemon's main loop reports a policy that cannot be read.
                if let Ok(policy) = policy::current(&self.store).await {
                    self.apply_policy(&policy, &holder, &mut tasks);
                }
                tokio::time::sleep(POLICY_RECHECK_INTERVAL).await;
            }
        };
        stop.run_until_cancelled(follow_policy).await;
        if !tasks.is_empty() {
            drop(tasks);
            let release = self.store.release_named_leases(&holder);
            _ = tokio::time::timeout(RELEASE_TIMEOUT, release).await;
        }
    }

    fn apply_policy(&self, policy: &QueuePolicy, holder: &str, tasks: &mut TenantTasks) {
        tasks.retain(|tenant, (earlier, _)| policy.tenant_policy(tenant) == Some(earlier));
        for tenant in policy.tenants() {
            if let Some(tenant_policy) = policy.tenant_policy(tenant)
                && let Some(settings) = &tenant_policy.intake
                && !tasks.contains_key(tenant)
            {
                let poller = TenantPoller {
                    store: self.store.clone(),
                    tenant: tenant.clone(),
                    policy: tenant_policy.clone(),
                    settings: settings.clone(),
                    holder: holder.to_owned(),
                    lease_duration: self.lease,
                    log: self.log,
                };
                let task = AbortOnDropHandle::new(tokio::spawn(poller.run()));
                tasks.insert(tenant.clone(), (tenant_policy.clone(), task));
            }
        }
    }
}
