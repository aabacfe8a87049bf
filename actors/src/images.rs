//! Pins a plan's images to their digests, and pulls them before a run starts.

use std::sync::Arc;

use ropewalk_store::Store;
use ropewalk_topology::{Plan, SettingsFile, SettingsLayer, ValidatedRun};
use ropewalk_worktrees::{CachedImage, ImageCache, Sandbox, WorktreeError};

use crate::error::Error;

/// Pins each image of a new run to the digest that its name stands for at this moment. Every check
/// of the run then uses the same files, wherever and whenever the run is resumed.
///
/// This asks registries with the user's credentials, so a tenant's policy has to be checked first.
pub async fn pin_images(run: &mut ValidatedRun, store: &Store) -> Result<(), Error> {
    let cache = ImageCache::new(store.state_dir(), &run.checkout);
    pin_images_with(run, &cache).await
}

pub(crate) async fn pin_images_with(
    run: &mut ValidatedRun,
    cache: &ImageCache,
) -> Result<(), Error> {
    loop {
        let unpinned = run
            .plan
            .images()
            .find(|image| image.digest().is_none())
            .cloned();
        let Some(image) = unpinned else { return Ok(()) };
        let pinned = cache.pin(&image).await?;
        Arc::make_mut(&mut run.plan).replace_image(&image, &pinned);
    }
}

/// Returns `file`, whose settings are `layer`, with a digest after the name of each image.
pub(crate) async fn pin_images_in_file(
    file: &SettingsFile,
    layer: &SettingsLayer,
    cache: &ImageCache,
) -> Result<SettingsFile, Error> {
    let mut text = file.text.to_string();
    // The last image is replaced first, so that the positions of the others stay valid.
    for (image, span) in layer.images()?.into_iter().rev() {
        let pinned = cache.pin(&image).await?.to_string();
        // JSON's escapes for a string without control characters are also TOML's.
        text.replace_range(span, &serde_json::Value::from(pinned).to_string());
    }
    Ok(SettingsFile {
        text: text.into(),
        ..file.clone()
    })
}

/// Pulls those of the plan's images that are not in the cache.
pub(crate) async fn pull_images(
    plan: &Plan,
    cache: &ImageCache,
) -> Result<Vec<CachedImage>, WorktreeError> {
    let mut images = Vec::new();
    for image in Vec::from_iter(plan.images()) {
        images.push(cache.open(image).await?);
    }
    Ok(images)
}

/// Fails if the plan has an image, and `sandbox` cannot run commands in one.
pub(crate) fn require_image_support(plan: &Plan, sandbox: &Sandbox) -> Result<(), WorktreeError> {
    if plan.images().next().is_some() {
        sandbox.require_image_support()?;
    }
    Ok(())
}
