//! The driver for an agent that is one of the known CLIs, which a plan selects with `preset`.
//!
//! What differs from one CLI to another is in `ropewalk-agent-clis`.

mod account_problems;
mod launch;
mod output;
mod probe;
mod reported_cost;
mod repository_setup;
mod sign_in;

use std::env;
use std::time::SystemTime;

use futures::future::BoxFuture;
use ropewalk_agent_clis::{AgentCli, InstalledCli, UsageLimits, for_preset};
use ropewalk_gateway::{AccessError, Environment, ProviderAccess};
use ropewalk_topology::{Agent, AgentPreset, PathSet, Plan, Provider, ProviderRoute};

use self::sign_in::SignIn;
use super::driver::{AgentDriver, AgentResult, Workspace};
use super::invocation::AgentInvocation;
use super::probe::ProbeResult;
use crate::error::{Abort, Error};
use crate::scratch_worktrees::ScratchWorktrees;

pub(super) struct CliAgent<'a> {
    agent: &'a Agent,
    preset: AgentPreset,
    cli: &'static dyn AgentCli,
}

/// How the CLI pays for its model.
enum Credentials {
    /// The CLI calls the gateway, which adds the key and meters each call.
    Gateway(ProviderAccess),
    /// The CLI calls its vendor directly, and reports its own cost.
    SignIn(SignIn),
}

impl AgentDriver for CliAgent<'_> {
    fn needs_worktree(&self) -> bool {
        true
    }

    fn check(&self) -> Result<(), Error> {
        self.resolve().map(drop)
    }

    fn run<'a>(
        &'a self,
        invocation: AgentInvocation<'a>,
        workspace: Workspace<'a>,
    ) -> BoxFuture<'a, Result<AgentResult, Abort>> {
        Box::pin(async move {
            let worktree = workspace.into_worktree()?;
            Ok(self.resume_or_start(invocation, worktree).await?)
        })
    }

    fn probe<'a>(
        &'a self,
        plan: &'a Plan,
        scratch: &'a ScratchWorktrees<'a>,
    ) -> BoxFuture<'a, Result<ProbeResult, Error>> {
        Box::pin(async move {
            let (installed, credentials) = self.resolve()?;
            match credentials {
                Credentials::Gateway(access) => self.probe_behind_gateway(access).await,
                Credentials::SignIn(sign_in) => {
                    self.probe_signed_in(plan, scratch, &installed, sign_in)
                        .await
                }
            }
        })
    }

    fn conversation_files(&self, id: &str) -> Option<PathSet> {
        self.cli.session_paths(id)
    }

    fn blocked_until(&self, limits: &UsageLimits) -> Option<SystemTime> {
        limits.blocked_until(self.preset, self.agent.login?)
    }

    fn sign_in_secrets(&self) -> Vec<(String, String)> {
        if self.agent.login.is_some()
            && let Ok((_, Credentials::SignIn(sign_in))) = self.resolve()
        {
            return sign_in.secrets(self.cli);
        }
        Vec::new()
    }
}

impl<'a> CliAgent<'a> {
    pub fn new(agent: &'a Agent, preset: AgentPreset) -> Self {
        Self {
            agent,
            preset,
            cli: for_preset(preset),
        }
    }

    /// Finds the CLI and its credentials on this machine.
    fn resolve(&self) -> Result<(InstalledCli, Credentials), Error> {
        let installed = self
            .cli
            .find(&env::var_os("PATH").unwrap_or_default())
            .map_err(|error| Error::refused(&error, error.hint()))?;
        let credentials = match (self.agent.login, &self.agent.route) {
            (Some(provider), _) => Credentials::SignIn(SignIn::load(self.cli, provider)?),
            (None, Some(route)) => Credentials::Gateway(self.provider_access(route)?),
            (None, None) => return Err(Error::bug("a preset has neither a route nor a sign-in")),
        };
        Ok((installed, credentials))
    }

    fn provider_access(&self, route: &ProviderRoute) -> Result<ProviderAccess, Error> {
        let environment = Environment::PROCESS;
        if route.base_url.is_none() && environment.redirection(route.provider).is_none() {
            let hint = "give the agent that server's `base_url` and `api_key_env`, or the vendor's \
                        `base_url` to call the vendor";
            refuse_if_redirected(self.cli, route.provider, hint)?;
        }
        let mut access = environment.access(route).map_err(|error| {
            let mut hint = error.hint();
            if matches!(error, AccessError::NoKey { .. }) {
                hint += ", or give the agent `login = true`";
            }
            Error::refused(error, hint)
        })?;
        access.refusal_status = self.cli.refusal_status();
        Ok(access)
    }
}

/// Refuses to run a CLI that the user's settings point at a proxy or a cloud. A preset does not use
/// those settings, so it would bypass that server.
fn refuse_if_redirected(
    cli: &'static dyn AgentCli,
    provider: Provider,
    hint: &str,
) -> Result<(), Error> {
    let home = env::home_dir().unwrap_or_default();
    let Some(redirection) = cli.redirection(provider, &home, &|name| env::var_os(name)) else {
        return Ok(());
    };
    let cause = format!(
        "{} sends {} to another server with `{}`, and a preset does not use that file",
        redirection.file.display(),
        cli.program(),
        redirection.setting
    );
    Err(Error::refused(cause, hint))
}
