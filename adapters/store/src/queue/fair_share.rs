//! Decides which waiting run starts next, from the tenants' shares and the daily caps.

use std::cmp::Reverse;
use std::collections::HashMap;

use ropewalk_topology::{RunId, Tenant, Usd};

use super::policy::QueuePolicy;

/// A run that is first in its partition of the queue, and so could start next.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct WaitingRun {
    pub run: RunId,
    pub tenant: Tenant,
    /// Whether the run has started before, or is to be cancelled.
    pub is_urgent: bool,
    pub priority: i16,
    pub queued_at_ms: u64,
    pub remaining_budget: Usd,
}

/// What one tenant is using, across all daemons.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct TenantLoad {
    /// The number of the tenant's runs that are leased.
    pub running: u32,
    /// Today's spending, plus all that the tenant's leased runs may still spend.
    pub committed: Usd,
    pub last_started_at_ms: u64,
}

pub(super) type TenantLoads = HashMap<Tenant, TenantLoad>;

/// Whether the tenant can commit a further `amount` under its own daily cap and the overall one.
///
/// An amount that is larger than a whole cap is accepted. It could never fit, so a daemon has to
/// take its run, set the run aside and say why.
pub(super) fn fits_daily_caps(
    policy: &QueuePolicy,
    tenant: &Tenant,
    amount: Usd,
    loads: &TenantLoads,
) -> bool {
    if amount == Usd::ZERO {
        return true;
    }
    let fits_under = |cap: Option<Usd>, committed: Usd| {
        cap.is_none_or(|cap| committed + amount <= cap || amount > cap)
    };
    let committed_by_all = loads
        .values()
        .fold(Usd::ZERO, |sum, load| sum + load.committed);
    let committed_by_tenant = loads.get(tenant).map_or(Usd::ZERO, |load| load.committed);
    let tenant_cap = policy
        .tenant_policy(tenant)
        .and_then(|policy| policy.daily_usd);
    fits_under(policy.daily_usd, committed_by_all) && fits_under(tenant_cap, committed_by_tenant)
}

/// Chooses a run of the tenant that is furthest below its share. Among equal tenants, it chooses
/// the one that has waited longest for a start. Urgent runs go before all others.
///
/// A run starts only if its whole remaining budget fits under the daily caps. While it waits for
/// that, its tenant's other runs wait too. Otherwise small runs could starve a large run.
pub(super) fn choose_next<'a>(
    policy: &QueuePolicy,
    waiting: impl IntoIterator<Item = &'a WaitingRun>,
    loads: &TenantLoads,
) -> Option<&'a WaitingRun> {
    let order_within_tenant = |run: &WaitingRun| {
        let needs_budget = run.remaining_budget > Usd::ZERO;
        (
            !run.is_urgent,
            needs_budget,
            Reverse(run.priority),
            run.queued_at_ms,
        )
    };
    let order_among_tenants = |run: &WaitingRun| {
        let load = loads.get(&run.tenant).copied().unwrap_or_default();
        let tenant_policy = policy.tenant_policy(&run.tenant);
        let share = tenant_policy.map_or(1, |policy| policy.share.get());
        // The ratio is in fixed point, so that it can be part of an ordered key.
        let running_per_share = (u64::from(load.running) << 32) / u64::from(share);
        (!run.is_urgent, running_per_share, load.last_started_at_ms)
    };

    let mut first_of_each_tenant: Vec<&WaitingRun> = waiting.into_iter().collect();
    first_of_each_tenant.sort_by_key(|run| (&run.tenant, order_within_tenant(run)));
    first_of_each_tenant.dedup_by_key(|run| &run.tenant);
    first_of_each_tenant
        .into_iter()
        .filter(|run| fits_daily_caps(policy, &run.tenant, run.remaining_budget, loads))
        .min_by_key(|run| order_among_tenants(run))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use ropewalk_topology::{SettingsFile, SettingsOrigin};

    use super::*;

    fn policy(text: &str) -> QueuePolicy {
        let file = SettingsFile::new("policy.toml", text.as_bytes(), SettingsOrigin::User);
        QueuePolicy::parse(&file.unwrap()).unwrap()
    }

    fn waiting_run(tenant: &str, priority: i16, budget_micros: u64) -> WaitingRun {
        WaitingRun {
            run: RunId::random(),
            tenant: tenant.to_owned().try_into().unwrap(),
            is_urgent: false,
            priority,
            queued_at_ms: 0,
            remaining_budget: Usd::from_micros(budget_micros),
        }
    }

    /// Starts copies of the waiting runs, which never end, until none may start or `limit` have.
    fn start_runs(policy: &QueuePolicy, waiting: &[WaitingRun], limit: u32) -> TenantLoads {
        let mut loads = TenantLoads::new();
        for now in 1..=limit {
            let Some(next) = choose_next(policy, waiting, &loads) else {
                break;
            };
            let load = loads.entry(next.tenant.clone()).or_default();
            load.running += 1;
            load.committed += next.remaining_budget;
            load.last_started_at_ms = now.into();
        }
        loads
    }

    #[test]
    fn with_one_slot_tenants_take_turns() {
        let waiting = [waiting_run("a", 9, 1), waiting_run("b", 0, 1)];
        let load_of_a = TenantLoad {
            last_started_at_ms: 1,
            ..TenantLoad::default()
        };
        let loads = HashMap::from([(waiting[0].tenant.clone(), load_of_a)]);
        let next = choose_next(&QueuePolicy::default(), &waiting, &loads);
        assert_eq!(next, Some(&waiting[1]));
    }

    #[test]
    fn a_small_run_does_not_overtake_a_large_run_of_the_same_tenant() {
        let waiting = [waiting_run("a", 1, 900_000), waiting_run("a", 0, 1)];
        let load = TenantLoad {
            committed: Usd::from_micros(500_000),
            ..TenantLoad::default()
        };
        let loads = HashMap::from([(waiting[0].tenant.clone(), load)]);
        let next = choose_next(&policy("daily_usd = 1"), &waiting, &loads);
        assert_eq!(next, None);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(8),
            ..ProptestConfig::with_cases(64)
        })]

        #[test]
        fn busy_tenants_get_slots_by_share_whatever_their_priorities(
            share_a in 1..6u32,
            share_b in 1..6u32,
            priority: i16,
        ) {
            let text = format!("tenants.a.share = {share_a}\ntenants.b.share = {share_b}");
            let waiting = [waiting_run("a", priority, 1), waiting_run("b", 0, 1)];
            let loads = start_runs(&policy(&text), &waiting, 3 * (share_a + share_b));
            let running = waiting.map(|run| loads[&run.tenant].running);
            prop_assert_eq!(running, [3 * share_a, 3 * share_b]);
        }

        #[test]
        fn the_budgets_of_started_runs_fill_the_caps_and_never_exceed_them(
            budget_a in 50_000..1_000_000u64,
            budget_b in 50_000..3_000_000u64,
        ) {
            let policy = policy("daily_usd = 3\ntenants.a.daily_usd = 1");
            let waiting = [waiting_run("a", 0, budget_a), waiting_run("b", 0, budget_b)];
            let loads = start_runs(&policy, &waiting, 100);
            let [committed_a, committed_b] = waiting
                .map(|run| loads.get(&run.tenant).map_or(0, |load| load.committed.micros()));
            prop_assert!(committed_a <= 1_000_000);
            prop_assert!(committed_a + committed_b <= 3_000_000);
            prop_assert!(committed_a + committed_b + budget_b > 3_000_000);
        }
    }
}
