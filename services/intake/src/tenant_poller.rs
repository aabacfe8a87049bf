//! Holds the lease on one tenant's polling, and runs a poller for each of its repositories.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ropewalk_forges::{ConnectOptions, Forge};
use ropewalk_runs::delivery::forge_servers;
use ropewalk_runs::{LocalRunService, environment, http_client};
use ropewalk_store::{IntakeSettings, NamedLease, NotificationTopic, Store, TenantPolicy};
use ropewalk_topology::{Tenant, text};
use tokio::sync::{OnceCell, watch};
use tokio::task::{JoinSet, block_in_place};

use crate::repository::WatchedRepository;
use crate::repository_poller::{RepositoryPoller, Throttle};
use crate::webhooks::{self, LatestWebhooks};

/// How often a daemon asks for the lease within one term of it.
const TRIES_PER_LEASE: u32 = 3;
/// A busy queue changes all the time, and the pollers are woken no more often than this.
const MIN_WAKE_UP_INTERVAL: Duration = Duration::from_millis(500);

/// The client of each repository, by its URL.
type Clients = Vec<(String, Arc<dyn Forge>)>;

/// Polls the repositories of one tenant whenever this daemon has the lease.
pub(crate) struct TenantPoller {
    pub store: Store,
    pub tenant: Tenant,
    pub policy: TenantPolicy,
    pub settings: IntakeSettings,
    /// Identifies this daemon as the holder of a lease.
    pub holder: String,
    pub lease_duration: Duration,
    pub log: fn(&str),
}

impl TenantPoller {
    pub async fn run(self) {
        let clients = block_in_place(|| self.connect());
        // A daemon that has no token leaves the lease to one that does.
        if clients.is_empty() {
            return;
        }
        let name = format!("intake {}", self.tenant);
        loop {
            let store = &self.store;
            let acquired = store.acquire_named_lease(&name, &self.holder, self.lease_duration);
            if let Ok(Some(lease)) = acquired.await {
                self.poll_until_lost(Arc::new(lease), &clients).await;
            }
            tokio::time::sleep(self.lease_duration / TRIES_PER_LEASE).await;
        }
    }

    /// Makes a client for each repository that this daemon has a token for, and logs the others.
    fn connect(&self) -> Clients {
        let http = match http_client() {
            Ok(http) => http,
            Err(error) => {
                (self.log)(&format!("cannot watch any repository: {error}"));
                return Clients::new();
            }
        };
        let servers = forge_servers(&self.policy);
        let mut clients = Clients::new();
        for url in self.policy.watched_repositories() {
            let options = ConnectOptions {
                remote: url.into(),
                push_remote: url.into(),
                servers: &servers,
                is_for_user: false,
                http: http.clone(),
                variable: &environment::variable,
            };
            match ropewalk_forges::connect(&options) {
                Ok(forge) => clients.push((url.to_owned(), forge.into())),
                Err(error) => (self.log)(&format!(
                    "cannot watch {url}: {error}; give the daemon that server's address and token"
                )),
            }
        }
        clients
    }

    async fn poll_until_lost(&self, lease: Arc<NamedLease>, clients: &Clients) {
        (self.log)(&format!(
            "tenant {} watches {} for issues with the label {:?}",
            self.tenant,
            match &clients[..] {
                [(_, forge)] => forge.repository().to_owned(),
                many => format!("{} repositories", many.len()),
            },
            text::first_line(&self.settings.label, 100),
        ));
        let wake_ups = watch::Sender::new(LatestWebhooks::new());
        let mut throttles = BTreeMap::<_, Arc<Throttle>>::new();
        let mut pollers = JoinSet::new();
        for (url, forge) in clients {
            let repository = WatchedRepository {
                url: url.clone(),
                forge: forge.clone(),
                service: LocalRunService::new(self.store.clone(), self.tenant.clone()),
                settings: self.settings.clone(),
                lease: lease.clone(),
                account: OnceCell::new(),
                log: self.log,
            };
            let throttle = throttles.entry(forge.kind().name()).or_default().clone();
            pollers.spawn(RepositoryPoller::new(repository, throttle).run(wake_ups.subscribe()));
        }
        tokio::select! {
            () = lease.renew_until_lost() => {}
            () = self.wake_pollers(&wake_ups) => {}
            // A poller ends only if it panics. They all start again with the next lease.
            _ = pollers.join_next() => {}
        }
    }

    /// Wakes the pollers whenever a webhook has arrived or the queue has changed. It never returns.
    async fn wake_pollers(&self, wake_ups: &watch::Sender<LatestWebhooks>) {
        let topics = [NotificationTopic::Queue, NotificationTopic::Webhook];
        let mut changes = self.store.subscribe(&topics);
        loop {
            if let Ok(latest) = webhooks::latest(&self.store, &self.tenant).await {
                wake_ups.send_replace(latest);
            }
            tokio::time::sleep(MIN_WAKE_UP_INTERVAL).await;
            changes.changed().await;
        }
    }
}
