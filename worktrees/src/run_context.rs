//! The state that all worktrees of a run share, which is computed once when the run starts.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use ropewalk_git::Repository;
use ropewalk_sandbox::{Mount, SandboxDir};
use ropewalk_types::{Digest, Isolation, PathSet, RepoPath, Secrets};

use crate::carry::CarriedUntrackedFiles;
use crate::cleanup_thread::CleanupThread;
use crate::config::WorktreeConfig;
use crate::error::{IoContext, Result};
use crate::layers::copy_index::CopyIndexCache;
use crate::layers::layer::{Layer, LayerContent, LayerLifetime, LayerPart};
use crate::layers::whiteout_style::WhiteoutStyle;
use crate::manifests::find_manifests;
use crate::pattern_coverage::protected_paths;
use crate::secrets::committed_values::find_committed_values;
use crate::secrets::scanner::decrypted_secrets;
use crate::storage::layer_cache::LayerCache;
use crate::storage::run_dir::RunDir;

/// What every operation on a run's worktrees needs. Only `notices` and `copy_indexes` change
/// during the run.
pub struct RunContext {
    pub config: WorktreeConfig,
    pub run_dir: RunDir,
    pub layer_cache: LayerCache,
    pub copy_indexes: CopyIndexCache,
    pub cleanup: CleanupThread,
    pub whiteouts: WhiteoutStyle,
    /// When a worker edits one of these files, setup runs with fewer permissions.
    pub manifests: PathSet,
    /// The carried files, and the copies of the user's refs.
    pub carried: Arc<Layer>,
    pub secrets: Secrets,
    /// The base's encrypted files, with their decrypted content.
    pub decrypted_files: Vec<(RepoPath, Vec<u8>)>,
    /// The secrets from carried files, passed variables and decrypted files.
    pub secret_values: Vec<String>,
    /// The same values, and also those that are not secret only because the base contains them.
    pub possible_secret_values: Vec<String>,
    /// A digest of the user's refs when the run started.
    pub refs: Digest,
    /// A digest of the programs that commands can run.
    pub toolchains: Digest,
    /// A digest of what setup is given, apart from the files that it turns out to use.
    pub setup_environment: Digest,
    /// The repository's object directories, and where commands see them.
    pub objects: Vec<Mount>,
    /// A digest of the settings that affect a checkout of this repository, for use in cache keys.
    pub checkout_key: Digest,
    /// The protected paths that are mounted read-only.
    pub read_only: Vec<RepoPath>,
    /// Messages about setup that the user has not been shown yet.
    pub notices: Mutex<Vec<String>>,
}

impl RunContext {
    pub fn open(config: WorktreeConfig) -> Result<Self> {
        let WorktreeConfig {
            repository, base, ..
        } = &config;
        let isolation = config.sandbox.isolation();
        let run_dir = RunDir::open(&config.state_dir, &config.run)?;
        let layer_cache = LayerCache::new(run_dir.root());
        let cleanup = CleanupThread::start().with_path(run_dir.root())?;
        let carried =
            CarriedUntrackedFiles::copy(&config, &run_dir).inspect_err(|_| run_dir.close())?;
        let (refs, toolchains) = std::thread::scope(|scope| {
            let toolchains = scope.spawn(|| config.sandbox.installed_toolchains());
            let refs = run_dir.refs_at_start(|| Ok(repository.list_user_refs()?));
            let toolchains = toolchains
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            (refs, toolchains)
        });
        let refs = refs?;
        repository
            .write_private_refs(&refs, &LayerPart::Tree.path_in(&carried.dir).join(".git"))?;
        let passed = passed_values(&config);

        let decrypted_files = repository.decrypted_files(base)?;
        let mut candidates = Vec::new();
        for (name, value) in &passed {
            candidates.extend(Secrets::in_variable(name, &value.to_string_lossy()));
        }
        candidates.extend(decrypted_secrets(&decrypted_files));
        candidates.extend(carried.secrets.iter().cloned());
        let possible_secret_values = candidates.iter().map(|(_, value)| value.clone()).collect();
        let secrets = not_in_base(&config, &layer_cache, candidates)?;
        let secret_values = secrets.iter().map(|(_, value)| value.clone()).collect();

        let setup_environment = setup_environment_digest(&config, carried.state, &passed);
        let objects = object_mounts(repository, isolation)?;
        let checkout_key = checkout_key(repository, isolation, &objects);
        let read_only = match isolation {
            Isolation::Namespaces => protected_paths(repository, base, &config.protect)?,
            _ => Vec::new(),
        };
        Ok(Self {
            whiteouts: WhiteoutStyle::for_tier(isolation),
            manifests: find_manifests(&config)?,
            carried: Arc::new(Layer {
                dir: carried.dir,
                content: LayerContent::Carried,
                lifetime: LayerLifetime::Run,
            }),
            secrets: Secrets::new(
                secrets
                    .into_iter()
                    .chain(config.extra_secrets.iter().cloned()),
            ),
            config,
            run_dir,
            layer_cache,
            copy_indexes: CopyIndexCache::default(),
            cleanup,
            decrypted_files,
            secret_values,
            possible_secret_values,
            refs: Digest::of(refs),
            toolchains,
            setup_environment,
            objects,
            checkout_key,
            read_only,
            notices: Mutex::default(),
        })
    }

    /// Whether stacks are mounted as overlays. Otherwise they are copied into slots.
    pub fn has_overlays(&self) -> bool {
        self.config.sandbox.isolation() == Isolation::Namespaces
    }
}

fn setup_environment_digest(
    config: &WorktreeConfig,
    carried: Digest,
    passed: &[(String, OsString)],
) -> Digest {
    let spec = &config.spec;
    let passed = passed
        .iter()
        .flat_map(|(name, value)| [name.as_bytes(), value.as_encoded_bytes()]);
    Digest::of_parts([
        Digest::of_parts(&spec.setup),
        Digest::of_parts(&spec.warmup),
        Digest::of_parts(
            spec.inputs
                .iter()
                .flat_map(PathSet::patterns)
                .map(ToString::to_string),
        ),
        carried,
        Digest::of_parts(passed),
        Digest::of(config.sandbox.isolation().to_string()),
        config.sandbox.toolchain_selection(),
    ])
}

fn checkout_key(repository: &Repository, isolation: Isolation, objects: &[Mount]) -> Digest {
    Digest::of_parts([
        Digest::of(isolation.to_string()),
        Digest::of(repository.common_dir().as_os_str().as_encoded_bytes()),
        Digest::of_parts(
            objects
                .iter()
                .map(|mount| mount.at.as_os_str().as_encoded_bytes()),
        ),
        repository.checkout_settings_digest(),
        Digest::of(repository.identity_config()),
    ])
}

/// Returns the name and value of each granted variable that is set, sorted by name.
fn passed_values(config: &WorktreeConfig) -> Vec<(String, OsString)> {
    let mut names: Vec<_> = config.passed_env.iter().chain(&config.grants.env).collect();
    names.sort();
    names.dedup();
    names
        .into_iter()
        .filter_map(|name| Some((name.clone(), config.sandbox.variable(name)?.to_owned())))
        .collect()
}

/// Keeps the candidates whose value does not occur in any file of the base commit.
fn not_in_base(
    config: &WorktreeConfig,
    layer_cache: &LayerCache,
    candidates: Vec<(String, String)>,
) -> Result<Vec<(String, String)>> {
    let values: Vec<_> = candidates.iter().map(|(_, value)| value.as_str()).collect();
    let public = find_committed_values(layer_cache, &config.repository, &config.base, &values)?;
    Ok(candidates
        .into_iter()
        .zip(public)
        .filter_map(|(secret, public)| (!public).then_some(secret))
        .collect())
}

fn object_mounts(repository: &Repository, isolation: Isolation) -> Result<Vec<Mount>> {
    let mount = |(number, dir): (usize, PathBuf)| {
        // The worktree's overlay is mounted over the user's checkout, so objects inside it need
        // another path. An alternate elsewhere keeps the path by which the repository refers to it.
        let is_covered = isolation == Isolation::Namespaces
            && (number == 0 || dir.starts_with(repository.root()));
        let at = if is_covered {
            format!("/run/ropewalk/objects/{number}").into()
        } else {
            dir.clone()
        };
        Mount {
            dir: SandboxDir::ReadOnly(dir),
            at,
        }
    };
    Ok(repository
        .object_dirs()?
        .into_iter()
        .enumerate()
        .map(mount)
        .collect())
}
