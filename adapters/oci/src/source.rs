//! Pulls an image from wherever it is: finds its manifest, and verifies and unpacks each layer.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::Path;

use ropewalk_types::{Digest, ImageReference};
use sha2::{Digest as _, Sha256};
use tokio_util::sync::CancellationToken;

use crate::compression::decompress;
use crate::documents::{
    self, ConfigFile, Descriptor, ImageConfig, MAX_DOCUMENT_BYTES, ManifestOrIndex,
    native_architecture,
};
use crate::error::ImageError;
use crate::layout::Layout;
use crate::registry::Registry;
use crate::unpack::Unpacker;

/// How many indexes may lead to a manifest.
const MAX_INDEX_DEPTH: usize = 4;
/// Docker itself stops at 127 layers.
const MAX_LAYERS: usize = 1000;

/// The place that an image comes from.
pub struct ImageSource {
    location: Location,
    stop: CancellationToken,
}

enum Location {
    Layout(Layout),
    Registry(Box<Registry>),
}

/// How far a pull has come.
#[derive(Debug, Clone, Copy)]
pub struct PullProgress {
    /// The layer that is being fetched, counted from 1.
    pub layer: usize,
    /// The number of layers.
    pub layers: usize,
    /// How much of all the layers has been fetched.
    pub fetched_bytes: u64,
    /// The size of all the layers, as they are stored.
    pub total_bytes: u64,
}

impl ImageSource {
    /// Prepares to fetch `image`. A layout's relative folder starts at `base_dir`.
    pub fn new(
        image: &ImageReference,
        base_dir: &Path,
        stop: &CancellationToken,
    ) -> Result<Self, ImageError> {
        let location = match image.layout() {
            Some(layout) => Location::Layout(Layout::new(layout, base_dir)),
            None => Location::Registry(Registry::new(image.name(), stop.clone())?.into()),
        };
        Ok(Self {
            location,
            stop: stop.clone(),
        })
    }

    /// Returns the digest that the image's name stands for at this moment.
    pub fn resolve(&self) -> Result<Digest, ImageError> {
        match &self.location {
            Location::Layout(layout) => layout.resolve(),
            Location::Registry(registry) => registry.resolve(),
        }
    }

    /// Unpacks the image with this digest into the new directory `root`, and uses at most
    /// `limit_bytes` of the disk. After an error, the caller has to remove `root`.
    pub fn pull(
        &self,
        digest: Digest,
        root: &Path,
        limit_bytes: u64,
        on_progress: &mut dyn FnMut(PullProgress),
    ) -> Result<ImageConfig, ImageError> {
        let (config, layers) = self.find_manifest(digest)?;
        let config = self.read_config(&config)?;
        let total_bytes = layers
            .iter()
            .fold(0, |sum: u64, layer| sum.saturating_add(layer.size));
        if total_bytes > limit_bytes {
            return Err(ImageError::TooLarge { limit_bytes });
        }
        fs::create_dir(root)?;
        let mut unpacker = Unpacker::new(root, limit_bytes, &self.stop);
        let mut progress = PullProgress {
            layer: 0,
            layers: layers.len(),
            fetched_bytes: 0,
            total_bytes,
        };
        for layer in &layers {
            progress.layer += 1;
            on_progress(progress);
            // A layer is unpacked only from this private copy, and only once it has been verified.
            let mut copy = unnamed_file(&root.with_extension("layer"))?;
            self.fetch_verified(layer, |chunk| {
                progress.fetched_bytes += chunk.len() as u64;
                on_progress(progress);
                copy.write_all(chunk)
            })?;
            copy.rewind()?;
            unpacker.apply_layer(decompress(copy)?)?;
        }
        Ok(config)
    }

    /// Follows indexes to the manifest for this machine, and returns its configuration and layers.
    fn find_manifest(
        &self,
        mut digest: Digest,
    ) -> Result<(Descriptor, Vec<Descriptor>), ImageError> {
        for _ in 0..=MAX_INDEX_DEPTH {
            let content: Box<dyn Read> = match &self.location {
                Location::Layout(layout) => Box::new(layout.blob(digest)?),
                Location::Registry(registry) => {
                    Box::new(io::Cursor::new(registry.manifest(digest)?))
                }
            };
            match documents::read(content, Some(digest), "manifest")? {
                ManifestOrIndex::Manifest { layers, .. } if layers.len() > MAX_LAYERS => {
                    return Err(ImageError::Invalid(format!(
                        "it has more than {MAX_LAYERS} layers"
                    )));
                }
                ManifestOrIndex::Manifest { config, layers } => return Ok((config, layers)),
                ManifestOrIndex::Index(index) => {
                    let Some(entry) = index.manifests.iter().find(|entry| entry.may_run_here())
                    else {
                        let native = native_architecture();
                        return Err(ImageError::Invalid(format!(
                            "it was not built for linux/{native}"
                        )));
                    };
                    digest = entry.digest()?;
                }
            }
        }
        Err(ImageError::Invalid(
            "its indexes are nested too deeply".to_owned(),
        ))
    }

    fn read_config(&self, descriptor: &Descriptor) -> Result<ImageConfig, ImageError> {
        if descriptor.size > MAX_DOCUMENT_BYTES {
            return Err(ImageError::Invalid(
                "its configuration is larger than 16 MiB".to_owned(),
            ));
        }
        let mut content = Vec::new();
        self.fetch_verified(descriptor, |chunk| content.write_all(chunk))?;
        let file: ConfigFile = documents::read(content.as_slice(), None, "configuration")?;
        file.platform.require_native()?;
        Ok(file.config.unwrap_or_default())
    }

    /// Passes a blob to `write`, and fails unless it has the size and the digest that it should.
    fn fetch_verified(
        &self,
        descriptor: &Descriptor,
        mut write: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> Result<(), ImageError> {
        let digest = descriptor.digest()?;
        let mut hasher = Sha256::new();
        let mut remaining = descriptor.size;
        let mut take_chunk = |chunk: &[u8]| {
            if self.stop.is_cancelled() {
                return Err(ImageError::Stopped);
            }
            remaining = remaining
                .checked_sub(chunk.len() as u64)
                .ok_or(ImageError::DigestMismatch(digest))?;
            hasher.update(chunk);
            Ok(write(chunk)?)
        };
        match &self.location {
            Location::Registry(registry) => registry.download(digest, take_chunk)?,
            Location::Layout(layout) => {
                let mut blob = layout.blob(digest)?;
                let mut buffer = vec![0; 256 << 10];
                while let count @ 1.. = blob.read(&mut buffer)? {
                    take_chunk(&buffer[..count])?;
                }
            }
        }
        if remaining > 0 || hasher.finalize().as_slice() != digest.as_ref() {
            return Err(ImageError::DigestMismatch(digest));
        }
        Ok(())
    }
}

/// Creates a file at `path` and removes its name, so that it disappears even if this process dies.
fn unnamed_file(path: &Path) -> io::Result<File> {
    let file = File::create_new(path)?;
    fs::remove_file(path)?;
    Ok(file)
}
