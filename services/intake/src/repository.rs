//! A watched repository, and what the polls of one tenant's repositories share.

use std::sync::Arc;

use ropewalk_forges::{Forge, ForgeError, User};
use ropewalk_runs::LocalRunService;
use ropewalk_store::{IntakeSettings, NamedLease, Store};
use tokio::sync::OnceCell;

use crate::error::PollError;

/// A repository whose issues this daemon polls for a tenant.
pub(crate) struct WatchedRepository {
    /// The repository's URL, as the policy has it.
    pub url: String,
    pub forge: Arc<dyn Forge>,
    /// Submits and controls runs as the tenant.
    pub service: LocalRunService,
    pub settings: IntakeSettings,
    pub lease: Arc<NamedLease>,
    pub account: OnceCell<User>,
    pub log: fn(&str),
}

impl WatchedRepository {
    pub fn store(&self) -> &Store {
        self.service.store()
    }

    /// The kind of the records of this repository's issues. Their keys are the issues' numbers.
    pub fn record_kind(&self) -> String {
        format!("issues {} {}", self.service.caller(), self.url)
    }

    /// Fails if another daemon may be polling by now. Call it before each effect.
    pub fn check_lease(&self) -> Result<(), PollError> {
        if self.lease.is_held() {
            Ok(())
        } else {
            Err(PollError::TakenOver)
        }
    }

    /// Returns the account that Ropewalk's comments are posted from.
    pub async fn account(&self) -> Result<&User, ForgeError> {
        let read = || self.forge.current_user();
        self.account.get_or_try_init(read).await
    }

    pub async fn has_write_access(&self, user: &User) -> Result<bool, PollError> {
        match self.forge.has_write_access(user).await {
            Err(error @ ForgeError::Refused { .. }) => Err(PollError::WriteAccessHidden(error)),
            answer => Ok(answer?),
        }
    }
}
