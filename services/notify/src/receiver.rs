//! The receivers that are outside this program: a command, and the tenants' webhooks.

use std::fmt;

use ropewalk_runs::environment::variable;
use ropewalk_store::{QueuePolicy, WebhookSettings};
use ropewalk_topology::Tenant;
use serde::{Deserialize, Serialize};

use crate::error::SendError;
use crate::notification::Notification;
use crate::{command, webhook};

const COMMAND_VARIABLE: &str = "ROPEWALK_NOTIFY";

/// A command or a webhook that gets notifications.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Receiver {
    /// The shell command in `$ROPEWALK_NOTIFY`.
    Command(String),
    /// A tenant's webhook.
    Webhook(Tenant, WebhookSettings),
}

impl Receiver {
    /// Returns the receiver in `$ROPEWALK_NOTIFY`, if that is set.
    pub fn command() -> Option<Self> {
        variable(COMMAND_VARIABLE).map(Self::Command)
    }

    /// Returns the tenant's webhook, if the policy gives it one.
    pub fn webhook(policy: &QueuePolicy, tenant: &Tenant) -> Option<Self> {
        let settings = policy.webhooks.get(tenant)?;
        Some(Self::Webhook(tenant.clone(), settings.clone()))
    }

    /// Sends a notification once, and waits until the receiver has taken it.
    pub async fn send(&self, notification: &Notification) -> Result<(), SendError> {
        match self {
            Self::Command(script) => command::run(script, notification, command::TIMEOUT).await,
            Self::Webhook(_, settings) => webhook::post(settings, notification).await,
        }
    }
}

/// Names the receiver without showing a command or a URL, either of which may hold a secret.
impl fmt::Display for Receiver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Command(_) => write!(f, "the command in {COMMAND_VARIABLE}"),
            Self::Webhook(tenant, _) => write!(f, "the webhook of {tenant}"),
        }
    }
}
