//! `ropewalk doctor` reports which sandbox this machine supports, and how to get a better one.

mod agents;

use std::fmt::Write;

use clap::Args;
use ropewalk_actors::Error;
use ropewalk_runs::environment::state_dir;
use ropewalk_sandbox::{SandboxSupport, apparmor_profile, current_exe_path, probe};
use ropewalk_topology::Isolation;
use serde_json::json;

use crate::args::IsolationArgs;
use crate::exit::{CommandResult, ExitStatus};
use crate::output::Format;

#[derive(Debug, Args)]
pub struct DoctorArgs {
    /// Instead, make one tiny real call with each agent in ropewalk.toml, and explain any failure
    #[arg(long)]
    agents: bool,
    /// Instead, print the AppArmor profile that gives this program the namespace tier on Ubuntu
    #[arg(long, conflicts_with = "agents")]
    apparmor_profile: bool,
    #[command(flatten)]
    isolation: IsolationArgs,
}

pub async fn run(args: DoctorArgs, format: Format) -> CommandResult {
    if args.agents {
        return agents::run(args.isolation, format).await;
    }
    if args.apparmor_profile {
        let program = current_exe_path().canonicalize().map_err(|error| {
            Error::fault(
                format!("cannot find this program's file: {error}"),
                "run it again",
            )
        })?;
        let profile = apparmor_profile(&program);
        format.print(|| json!({ "profile": profile }), || profile.clone())?;
        return Ok(ExitStatus::Done);
    }
    let support = probe(&current_exe_path(), &state_dir()?);
    let json = || {
        json!({
            "isolation": support.isolation,
            "explanation": explain(support.isolation),
            "findings": support.findings,
        })
    };
    format.print(json, || describe(&support))?;
    if support.isolation == Isolation::None {
        return Ok(ExitStatus::Failed);
    }
    Ok(ExitStatus::Done)
}

fn explain(isolation: Isolation) -> &'static str {
    match isolation {
        Isolation::Namespaces => {
            "Workers get copy-on-write worktrees, read-only protected paths and a loopback each."
        }
        Isolation::Landlock => {
            "Workers get plain worktrees under Landlock and seccomp. These take more time and \
             disk space, and `protect` is enforced when a change is captured rather than when it \
             is written."
        }
        Isolation::None => {
            "Workers cannot be contained, so runs are refused unless you pass `--isolation none`."
        }
    }
}

fn describe(support: &SandboxSupport) -> String {
    let mut text = format!(
        "Tier: {}\n{}\n\n",
        support.isolation,
        explain(support.isolation)
    );
    for finding in &support.findings {
        let feature = &finding.feature;
        if let Some(missing) = &finding.missing {
            _ = writeln!(text, "  lacks  {feature}: {}", missing.cause);
            _ = writeln!(text, "         fix: {}", missing.fix);
        } else {
            _ = writeln!(text, "  has    {feature}");
        }
    }
    text
}
