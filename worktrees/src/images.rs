//! Keeps unpacked OCI images in the layer cache, where they are locked and evicted like its other
//! entries. There is one bucket for each image's name, with an entry for each of its digests.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ropewalk_oci::{ImageConfig, ImageError, ImageSource, PullProgress};
use ropewalk_sandbox::{Image, Sandbox, disk_usage};
use ropewalk_types::{Digest, ImageReference};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use crate::blocking::run_blocking;
use crate::error::{IoContext, Result, WorktreeError};
use crate::fs_util::remove_or_warn;
use crate::storage::dir_lock::LockMode;
use crate::storage::layer_cache::{CacheBucket, CacheGuard, CacheLimits, LayerCache};
use crate::storage::run_dir::{storage_root, trim_layer_cache};

/// The directory in an entry that holds the image's files.
const ROOT: &str = "root";
/// The time between two reports of progress within one layer.
const REPORT_INTERVAL: Duration = Duration::from_secs(3);

/// Finds, pulls and caches images.
#[derive(Clone)]
pub struct ImageCache {
    /// The directory for Ropewalk's state on this machine.
    pub state_dir: PathBuf,
    /// The user's checkout, at which the relative folder of an `oci:` image starts.
    pub checkout: PathBuf,
    /// Cancelling this token stops a pull.
    pub stop: CancellationToken,
    /// Is called with lines of text that show the user what is happening.
    pub on_progress: Arc<dyn Fn(&str) + Send + Sync>,
}

/// An unpacked image, which stays in the cache for as long as this value exists.
pub struct CachedImage {
    pub(crate) entry: CacheGuard,
    metadata: ImageMetadata,
}

#[derive(Serialize, Deserialize)]
struct ImageMetadata {
    digest: Digest,
    config: ImageConfig,
}

impl ImageCache {
    /// Creates a cache that shows no progress, and whose pulls cannot be stopped.
    pub fn new(state_dir: &Path, checkout: &Path) -> Self {
        Self {
            state_dir: state_dir.to_owned(),
            checkout: checkout.to_owned(),
            stop: CancellationToken::new(),
            on_progress: Arc::new(|_| {}),
        }
    }

    /// Returns `image` with the digest that its name stands for, unless it has a digest already. If
    /// its registry is not available, this is the digest that was last used under that name.
    pub async fn pin(&self, image: &ImageReference) -> Result<ImageReference> {
        let cache = self.clone();
        let image = image.clone();
        run_blocking(move || Ok(image.pinned_to(cache.digest_of(&image)?))).await
    }

    /// Returns the unpacked image, and pulls it first if it is not in the cache.
    pub async fn open(&self, image: &ImageReference) -> Result<CachedImage> {
        let cache = self.clone();
        let image = image.clone();
        run_blocking(move || cache.find_or_pull(&image)).await
    }

    fn digest_of(&self, image: &ImageReference) -> Result<Digest> {
        if let Some(digest) = image.digest() {
            return Ok(digest);
        }
        let resolved =
            ImageSource::new(image, &self.checkout, &self.stop).and_then(|source| source.resolve());
        if let Err(error @ ImageError::Unavailable(_)) = &resolved
            && let Some((_, last)) = self.bucket(image)?.list_entries::<ImageMetadata>().first()
        {
            let pinned = image.pinned_to(last.digest);
            (self.on_progress)(&format!("using the cached image {pinned}, because {error}"));
            return Ok(last.digest);
        }
        resolved.map_err(|error| image_error(image, error))
    }

    fn layer_cache(&self) -> LayerCache {
        LayerCache::new(&storage_root(&self.state_dir))
    }

    /// The name is part of the key. Otherwise a tenant who may use one image could get any cached
    /// image, by writing its digest after the allowed name.
    fn bucket(&self, image: &ImageReference) -> Result<CacheBucket> {
        self.layer_cache()
            .bucket(Digest::of_parts(["image", image.name()]), &self.stop)
    }

    /// The bucket stays locked during a pull, so that other runs wait for it instead of repeating
    /// it.
    fn find_or_pull(&self, image: &ImageReference) -> Result<CachedImage> {
        let digest = self.digest_of(image)?;
        let bucket = self.bucket(image)?;
        let cached = bucket
            .list_entries::<ImageMetadata>()
            .into_iter()
            .filter(|(_, metadata)| metadata.digest == digest)
            .find_map(|(id, _)| self.layer_cache().lock_entry(&id, LockMode::Shared));
        if let Some((entry, metadata)) = cached {
            entry.mark_used()?;
            return Ok(CachedImage { entry, metadata });
        }
        let entry = bucket.add(LockMode::Shared)?;
        let config = self
            .pull(image, digest, entry.dir())
            .inspect_err(|_| remove_or_warn(entry.dir()))?;
        let metadata = ImageMetadata { digest, config };
        entry.commit(disk_usage::size_bytes(entry.dir()), &metadata)?;
        drop(bucket);
        trim_layer_cache(&storage_root(&self.state_dir), CacheLimits::FULL);
        Ok(CachedImage { entry, metadata })
    }

    fn pull(&self, image: &ImageReference, digest: Digest, dir: &Path) -> Result<ImageConfig> {
        // An image may be private, and it has directories such as `/tmp` that anyone may write to.
        fs::set_permissions(dir, Permissions::from_mode(0o700)).with_path(dir)?;
        // A tenth of the free space is left for the log and the worktrees.
        let limit_bytes = CacheLimits::FULL
            .bytes
            .min(disk_usage::free_space(dir).bytes / 10 * 9);
        let mut last_report = (0, Instant::now());
        let mut report = |progress: PullProgress| {
            let PullProgress {
                layer,
                layers,
                fetched_bytes,
                total_bytes,
            } = progress;
            if layer != last_report.0 || last_report.1.elapsed() >= REPORT_INTERVAL {
                last_report = (layer, Instant::now());
                let fetched = fetched_bytes >> 20;
                let total = total_bytes.div_ceil(1 << 20);
                let name = image.name();
                (self.on_progress)(&format!(
                    "pulling {name}: layer {layer} of {layers}, {fetched} of {total} MiB"
                ));
            }
        };
        ImageSource::new(image, &self.checkout, &self.stop)
            .and_then(|source| source.pull(digest, &dir.join(ROOT), limit_bytes, &mut report))
            .map_err(|error| image_error(image, error))
    }
}

impl CachedImage {
    /// Returns a sandbox like `sandbox`, whose commands run in this image.
    pub(crate) fn sandbox(&self, sandbox: Sandbox, name: &ImageReference) -> Result<Sandbox> {
        let variables = self.metadata.config.variables();
        let image = Image::new(
            self.entry.dir().join(ROOT),
            self.metadata.digest,
            variables
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
        );
        let no_shell = || {
            ImageError::Invalid("it has neither `sh` nor `bash` to run commands with".to_owned())
        };
        Ok(sandbox.in_image(image.ok_or_else(|| image_error(name, no_shell()))?)?)
    }

    /// Returns a script that runs what a container of this image would run.
    pub(crate) fn default_script(&self) -> String {
        let config = &self.metadata.config;
        let quote = |word: &str| format!("'{}'", word.replace('\'', r"'\''"));
        let words: Vec<String> = config.command().map(quote).collect();
        if words.is_empty() {
            return "echo 'The image has no command, so the service needs `run`.'; exit 1"
                .to_owned();
        }
        format!(
            "cd {}; exec {}",
            quote(config.working_dir()),
            words.join(" ")
        )
    }
}

fn image_error(image: &ImageReference, source: ImageError) -> WorktreeError {
    match source {
        ImageError::Stopped => WorktreeError::Stopped,
        source => WorktreeError::Image {
            name: image.name().to_owned(),
            source,
        },
    }
}
