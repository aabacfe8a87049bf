//! `ropewalk serve` runs a daemon until it gets a signal.

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use clap::{Args, value_parser};
use humantime::parse_duration;
use ropewalk_render::json_document;
use ropewalk_runs::DEFAULT_LEASE;
use ropewalk_runs::environment::open_store;
use ropewalk_server::{DEFAULT_REQUESTS_PER_MINUTE, Daemon, openapi, tokens};

use crate::args::IsolationArgs;
use crate::driver::SandboxProbe;
use crate::exit::{CommandResult, ExitStatus};
use crate::listen::{self, parse_address};
use crate::output;
use crate::signals::interrupt_on_signal;

const LEASE_RANGE: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_hours(1);

#[derive(Debug, Args)]
pub struct ServeArgs {
    /// Where the HTTP API listens. It speaks no TLS
    #[arg(long, default_value = "127.0.0.1:7673", value_name = "ADDR")]
    #[arg(value_parser = parse_address)]
    listen: SocketAddr,
    /// How many runs to drive at once
    #[arg(long, default_value_t = 8, value_parser = value_parser!(u16).range(1..))]
    runs: u16,
    /// Agents and checks at once, over all runs
    #[arg(long, default_value_t = 8, value_parser = value_parser!(u16).range(1..))]
    workers: u16,
    /// After SIGTERM, how long runs may go on before they are handed back to the queue
    #[arg(long, default_value = "15s", value_name = "TIME", value_parser = parse_duration)]
    drain: Duration,
    /// How long this daemon may be silent before others take its runs. Default: 15s
    #[arg(long, value_name = "TIME", value_parser = parse_lease)]
    lease: Option<Duration>,
    /// How many requests each token may send to this daemon in a minute
    #[arg(long, default_value_t = DEFAULT_REQUESTS_PER_MINUTE, value_name = "N")]
    requests_per_minute: NonZeroU32,
    /// Print the API's OpenAPI document, and serve nothing
    #[arg(long)]
    openapi: bool,
    #[command(flatten)]
    isolation: IsolationArgs,
}

pub async fn run(args: ServeArgs) -> CommandResult {
    if args.openapi {
        output::write(json_document(&openapi()).as_bytes())?;
        return Ok(ExitStatus::Done);
    }
    let probe = SandboxProbe::start(args.isolation);
    let stop = interrupt_on_signal()?;
    let store = open_store().await?;
    tokens::validate_operator_token()?;
    let (listener, address) = listen::bind(args.listen).await?;
    let supervisor = probe
        .into_supervisor(&store)
        .await?
        .with_slots(args.workers.into());
    output::status(&format!("listening on http://{address}"));
    let daemon = Daemon {
        store,
        supervisor: Arc::new(supervisor),
        max_runs: args.runs.into(),
        lease: args.lease.unwrap_or(DEFAULT_LEASE),
        drain_timeout: args.drain,
        requests_per_minute: args.requests_per_minute,
        log: output::status,
    };
    daemon.serve(listener, stop).await;
    Ok(ExitStatus::Done)
}

fn parse_lease(text: &str) -> Result<Duration, String> {
    let lease = parse_duration(text).map_err(|error| error.to_string())?;
    if !LEASE_RANGE.contains(&lease) {
        return Err("a lease is between 1s and 1h".to_owned());
    }
    Ok(lease)
}
