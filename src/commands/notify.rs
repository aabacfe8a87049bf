//! `ropewalk notify` sends a test notification. It always uses the local store's policy.

use clap::Args;
use ropewalk_actors::Error;
use ropewalk_notify::{Notification, Receiver};
use ropewalk_render::escape_line;
use ropewalk_runs::environment::open_store;
use ropewalk_runs::policy;
use ropewalk_topology::Tenant;
use serde_json::json;

use crate::args::parse_tenant;
use crate::exit::{CommandResult, ExitStatus};
use crate::output::Format;

#[derive(Debug, Args)]
pub struct NotifyArgs {
    /// The tenant whose webhook gets the notification
    #[arg(long, default_value = "operator", value_parser = parse_tenant)]
    tenant: Tenant,
}

pub async fn run(NotifyArgs { tenant }: NotifyArgs, format: Format) -> CommandResult {
    let store = open_store().await?;
    policy::require_tenant(&store, &tenant).await?;
    let webhook = Receiver::webhook(&policy::current(&store).await?, &tenant);
    let receivers: Vec<Receiver> = Receiver::command().into_iter().chain(webhook).collect();
    if receivers.is_empty() {
        return Err(Error::refused(
            format!("nothing receives the notifications of {tenant}"),
            format!("set ROPEWALK_NOTIFY to a command, or add [webhooks.{tenant}] to the policy"),
        ));
    }

    let notification = Notification::test(tenant);
    let mut status = ExitStatus::Done;
    let mut results = Vec::new();
    let mut text = String::new();
    for receiver in receivers {
        let error = receiver.send(&notification).await.err();
        let error = error.map(|error| error.to_string());
        match &error {
            None => text += &format!("Notified {receiver}.\n"),
            Some(error) => {
                text += &format!("Could not notify {receiver}: {}\n", escape_line(error));
                status = ExitStatus::Failed;
            }
        }
        results.push(json!({ "receiver": receiver.to_string(), "error": error }));
    }
    format.print(|| results, || text)?;
    Ok(status)
}
