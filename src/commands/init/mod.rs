//! `ropewalk init` detects a repository's setup and checks, tries them in a sandbox, and writes and
//! trusts a `ropewalk.toml` with the result.

mod machine;
mod progress;
mod summary;

use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::thread;

use clap::Args;
use ropewalk_actors::{Error, PROJECT_FILE, PlanLoader, ScratchWorktrees};
use ropewalk_init::{
    AgentAccess, FoundAgent, ProjectScan, ProposedSettings, SetupProbe, UntestedCode,
};
use ropewalk_render::escape_line;
use ropewalk_runs::environment::{current_repository, open_store};
use ropewalk_topology::{LayeredPlan, SettingsFile, SettingsLayer, SettingsOrigin, text};
use serde_json::json;

use self::machine::ThisMachine;
use self::progress::Progress;
use crate::args::IsolationArgs;
use crate::driver::SandboxProbe;
use crate::exit::{CommandResult, ExitStatus};
use crate::output::{self, Format};
use crate::signals::interrupt_on_signal;

const UNCOMMITTED_EDITS_NOTE: &str =
    "Your checkout has uncommitted edits. Neither these tries nor a run sees them.";

#[derive(Debug, Args)]
pub struct InitArgs {
    /// Replace an existing ropewalk.toml
    #[arg(long)]
    force: bool,
    /// Let each agent CLI that has no API key use its own sign-in, which its workers can then read
    #[arg(long)]
    login: bool,
    #[command(flatten)]
    isolation: IsolationArgs,
}

pub async fn run(args: InitArgs, format: Format) -> CommandResult {
    let sandbox_probe = SandboxProbe::start(args.isolation);
    let repository = current_repository()?;
    let store = open_store().await?;
    let loader = PlanLoader {
        repository: &repository,
        store: &store,
    };
    let path = loader.project_path();
    if !args.force && path.symlink_metadata().is_ok() {
        return Err(already_exists(&path));
    }
    let base = repository.resolve("HEAD")?;
    let sandbox = sandbox_probe.into_sandbox().await?;
    let agents = choose_agents(args.login, format).await;

    let stop = interrupt_on_signal()?;
    let progress = Progress::new();
    let on_step = |label: &str| progress.start_step(label);
    let setup_probe = SetupProbe::new(ScratchWorktrees {
        repository: &repository,
        base: &base,
        state_dir: store.state_dir(),
        sandbox: &sandbox,
        stop: &stop,
        on_step: &on_step,
    });
    let files = setup_probe.files()?;
    let mut scan = ProjectScan::of(&files, &ThisMachine);
    if !scan.projects.is_empty() {
        let projects = escape_line(text::list(&scan.projects, 12));
        output::status(&format!("Found {projects} at {:.10}.", base.commit));
    }
    let results = progress
        .show_during(setup_probe.run(&mut scan, &files, &ThisMachine))
        .await;
    let Some(results) = results?.filter(|_| !stop.is_cancelled()) else {
        output::status("Interrupted. Nothing was written.");
        return Ok(ExitStatus::Interrupted);
    };

    let untested = UntestedCode::find(&scan, &results);
    let mut notes = scan.notes;
    let is_incomplete = results.has_failure() || results.checks.is_empty();
    if is_incomplete && repository.has_uncommitted_edits().unwrap_or(false) {
        notes.push(UNCOMMITTED_EDITS_NOTE.to_owned());
    }
    let settings = ProposedSettings {
        registries: scan.registries,
        probe_results: results,
        untested,
        agents,
        ci: scan.ci,
        cores: thread::available_parallelism().map_or(1, usize::from),
    };
    let file = render_and_validate(&settings)?;
    write_atomically(&path, &file.text, args.force).map_err(|error| write_error(&path, error))?;
    store.trust(repository.common_dir(), file.digest()).await?;

    let json = || {
        json!({
            "file": path.to_string_lossy(),
            "digest": file.digest(),
            "base": base.commit,
            "isolation": sandbox.isolation(),
            "projects": scan.projects,
            "setup": settings.probe_results.steps,
            "checks": settings.probe_results.checks,
            "services": settings.probe_results.services,
            "untested": settings.untested,
            "formatters": settings.probe_results.formatters,
            "image": settings.probe_results.image,
            "ci": settings.ci,
            "network": settings.registries.granted,
            "suggested_network": settings.registries.suggested,
            "agents": settings.agents,
            "notes": notes,
        })
    };
    let text = || summary::render(&path, &settings, &notes, args.isolation.requested());
    format.print(json, text)?;
    Ok(ExitStatus::Done)
}

/// Finds the available agents, with the most usable one first. Workers can read an agent's sign-in,
/// so using it needs the user's permission: either `--login`, or an answer on the terminal.
async fn choose_agents(login: bool, format: Format) -> Vec<FoundAgent> {
    let needs_sign_in =
        |agent: &FoundAgent| agent.access == AgentAccess::Missing && agent.can_sign_in;
    let mut agents = machine::find_agents();
    for agent in &mut agents {
        if login && needs_sign_in(agent) {
            agent.access = AgentAccess::Login;
        }
    }
    agents.sort_by_key(|agent| (agent.access, !needs_sign_in(agent)));
    if let Some(first) = agents.first_mut()
        && needs_sign_in(first)
        && format == Format::Text
        && output::can_ask()
    {
        let question = format!(
            "{} is not set. Let {} use its own sign-in, which its workers can then read?",
            first.key_variable, first.name
        );
        if output::confirm(&question).await {
            first.access = AgentAccess::Login;
        }
    }
    agents
}

/// Renders the settings, and checks that a run would accept them before they are written.
fn render_and_validate(settings: &ProposedSettings) -> Result<SettingsFile, Error> {
    let text = settings.to_string();
    let file = SettingsFile::new(PROJECT_FILE, text.as_bytes(), SettingsOrigin::User)?;
    let layer = SettingsLayer::parse(file.clone())?;
    LayeredPlan::for_goal(&[layer], "Validate the new defaults")?;
    Ok(file)
}

/// Writes a temporary file and renames it. That leaves no half-written file behind, and it replaces
/// a symbolic link instead of the file that the link points to.
fn write_atomically(path: &Path, text: &str, may_replace: bool) -> io::Result<()> {
    let mut file = tempfile::Builder::new()
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(path.with_file_name(""))?;
    file.write_all(text.as_bytes())?;
    if may_replace {
        file.persist(path)?;
    } else {
        file.persist_noclobber(path)?;
    }
    Ok(())
}

fn write_error(path: &Path, error: io::Error) -> Error {
    if error.kind() == io::ErrorKind::AlreadyExists {
        return already_exists(path);
    }
    Error::fault(
        format!("cannot write {}: {error}", path.display()),
        "make that path a writable file",
    )
    .with_source(error)
}

fn already_exists(path: &Path) -> Error {
    Error::refused(
        format!("{} exists already", path.display()),
        "`ropewalk trust` accepts it as it is, and `ropewalk init --force` replaces it",
    )
}
