//! `ropewalk mcp` lets the user's interactive agent start and follow runs.

use clap::Args;
use ropewalk_server::mcp;

use crate::args::IsolationArgs;
use crate::exit::{CommandResult, ExitStatus};
use crate::{background, output, service};

#[derive(Debug, Args)]
pub struct McpArgs {
    /// Print the skill file that teaches an agent when to split work and how to write a plan
    #[arg(long, conflicts_with = "isolation")]
    skill: bool,
    #[command(flatten)]
    isolation: IsolationArgs,
}

pub async fn run(args: McpArgs) -> CommandResult {
    if args.skill {
        output::write(mcp::SKILL.as_bytes())?;
        return Ok(ExitStatus::Done);
    }
    if output::can_ask() {
        output::status(
            "This command is for an agent to start, as after `claude mcp add ropewalk -- ropewalk \
             mcp`. It now waits for MCP messages on standard input.",
        );
    }
    let service = service::open_local().await?;
    mcp::serve_stdio(service.in_background(background::process(args.isolation))).await?;
    Ok(ExitStatus::Done)
}
