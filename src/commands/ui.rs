//! `ropewalk ui` serves the web page until it gets a signal.

use std::net::SocketAddr;
use std::sync::Arc;

use clap::Args;
use ropewalk_server::tokens;
use ropewalk_server::viewer::{PageActions, Server};
use serde_json::json;

use crate::args::IsolationArgs;
use crate::driver::TerminalDriver;
use crate::exit::{CommandResult, ExitStatus};
use crate::listen::{self, parse_address};
use crate::output::{self, Format};
use crate::signals::interrupt_on_signal;
use crate::{background, service};

#[derive(Debug, Args)]
pub struct UiArgs {
    /// Where the page is served. It speaks no TLS, and port 0 is any free one
    #[arg(long, default_value = "127.0.0.1:0", value_name = "ADDR", value_parser = parse_address)]
    listen: SocketAddr,
    #[command(flatten)]
    isolation: IsolationArgs,
}

pub async fn run(args: UiArgs, format: Format) -> CommandResult {
    let stop = interrupt_on_signal()?;
    let store = service::connect().await?.local_store()?.clone();
    tokens::validate_operator_token()?;
    let (listener, address) = listen::bind(args.listen).await?;

    let token = tokens::new_secret();
    // A browser never sends a URL's fragment, so the token reaches no log and no other site.
    let url = format!("http://{address}/#token={token}");
    format.print(|| json!({ "url": url }), || format!("{url}\n"))?;
    output::status(
        "Open that address. It works until Ctrl-C, and lets its holder start, control and merge runs.",
    );

    let driver = Arc::new(TerminalDriver::on_demand(args.isolation));
    let drivers = PageActions::new(driver, |error| _ = output::error(error));
    let server = Server::new(store, &token, drivers, background::process(args.isolation));
    server.serve(listener, address.ip(), stop).await;
    Ok(ExitStatus::Done)
}
