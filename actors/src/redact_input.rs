//! Redacts the secrets that a user has typed into a plan, a goal or an answer, before it is stored.

use std::env;
use std::path::Path;

use ropewalk_gateway::secret_variables;
use ropewalk_git::Repository;
use ropewalk_topology::{CommitId, Plan, Run, Secrets};
use ropewalk_worktrees::{carried_secrets, decrypted_secrets};

use crate::agents::credentials;

/// A secret's name and its value.
type NamedSecret = (String, String);

/// Redacts the secrets in a plan's text. This blocks while it reads the repository.
pub(crate) fn redact_plan(plan: &mut Plan, repository: &Repository, base: &CommitId) {
    let secrets = known_secrets(plan, repository.root(), Some(repository), base);
    if secrets.is_empty() {
        return;
    }
    // Searching the base is slow in a large repository, so it is done only if a secret was typed.
    let mut redacted = plan.clone();
    redacted.redact(&Secrets::new(secrets.clone()));
    if redacted != *plan {
        plan.redact(&without_public_values(secrets, Some(repository), base));
    }
}

/// Returns an answer to one of the run's questions, without the secrets that this process can know
/// about. This blocks while it reads the repository.
pub fn redact_answer(run: &Run, answer: &str) -> String {
    let repository = Repository::discover(run.checkout()).ok();
    let base = &run.base().commit;
    let mut secrets = known_secrets(run.plan(), run.checkout(), repository.as_ref(), base);
    secrets.retain(|(_, value)| answer.contains(value));
    if secrets.is_empty() {
        return answer.to_owned();
    }
    without_public_values(secrets, repository.as_ref(), base).redact_text(answer)
}

/// Collects the secrets in the variables that the plan passes on or uses as API keys, in the base's
/// encrypted files, in the files that the plan carries, and in its sign-ins and MCP servers.
fn known_secrets(
    plan: &Plan,
    checkout: &Path,
    repository: Option<&Repository>,
    base: &CommitId,
) -> Vec<NamedSecret> {
    let key_variables = plan
        .agents
        .values()
        .filter_map(|agent| agent.route.as_ref())
        .flat_map(secret_variables)
        .map(str::to_owned);
    let mut secrets = Vec::new();
    for name in plan.passed_env().into_iter().chain(key_variables) {
        if let Ok(value) = env::var(&name) {
            secrets.extend(Secrets::in_variable(&name, &value));
        }
    }
    // If the base cannot be decrypted, the run stops anyway when it opens its worktrees.
    if let Some(repository) = repository
        && let Ok(files) = repository.decrypted_files(base)
    {
        secrets.extend(decrypted_secrets(&files));
    }
    secrets.extend(carried_secrets(checkout, &plan.worktree.carry));
    secrets.extend(credentials(plan));
    secrets
}

/// A value that occurs in the base is public, and so is not a secret. If the base cannot be
/// searched, every value counts as a secret.
fn without_public_values(
    mut secrets: Vec<NamedSecret>,
    repository: Option<&Repository>,
    base: &CommitId,
) -> Secrets {
    let values: Vec<&str> = secrets.iter().map(|(_, value)| value.as_str()).collect();
    if let Some(repository) = repository
        && let Ok(is_public) = repository.contains_strings(base, &values)
    {
        let mut is_public = is_public.into_iter();
        secrets.retain(|_| is_public.next() != Some(true));
    }
    Secrets::new(secrets)
}
