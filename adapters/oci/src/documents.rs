//! The JSON documents of an image: its index, its manifest and its configuration.

use std::collections::HashMap;
use std::io::Read;

use ropewalk_types::{Digest, text};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::ImageError;

/// The size limit for a document. Registries refuse a manifest of more than 4 MiB.
pub const MAX_DOCUMENT_BYTES: u64 = 16 << 20;

/// The annotation in which a layout's index names a tag.
const TAG_ANNOTATION: &str = "org.opencontainers.image.ref.name";

/// Either an index, which lists manifests, or a manifest, which lists the parts of one image.
#[derive(Deserialize)]
#[serde(untagged, expecting = "it is neither an image's manifest nor an index")]
pub enum ManifestOrIndex {
    Manifest {
        config: Descriptor,
        layers: Vec<Descriptor>,
    },
    Index(Index),
}

#[derive(Deserialize)]
pub struct Index {
    pub manifests: Vec<Descriptor>,
}

/// A reference from one document to another, or to a layer.
#[derive(Deserialize)]
pub struct Descriptor {
    digest: String,
    pub size: u64,
    platform: Option<Platform>,
    annotations: Option<HashMap<String, String>>,
}

#[derive(Deserialize)]
pub struct Platform {
    os: String,
    architecture: String,
}

/// The document that a manifest's `config` refers to.
#[derive(Deserialize)]
pub struct ConfigFile {
    #[serde(flatten)]
    pub platform: Platform,
    pub config: Option<ImageConfig>,
}

/// How an image says that its programs are to be run.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ImageConfig {
    env: Option<Vec<String>>,
    entrypoint: Option<Vec<String>>,
    cmd: Option<Vec<String>>,
    working_dir: Option<String>,
}

impl ImageConfig {
    /// Returns the name and value of each environment variable that a process can have.
    pub fn variables(&self) -> impl Iterator<Item = (&str, &str)> {
        let entries = self
            .env
            .iter()
            .flatten()
            .filter(|entry| !entry.contains('\0'));
        entries
            .filter_map(|entry| entry.split_once('='))
            .filter(|(name, _)| !name.is_empty())
    }

    /// Returns the words of the command that a container of this image would run.
    pub fn command(&self) -> impl Iterator<Item = &str> {
        self.entrypoint
            .iter()
            .chain(&self.cmd)
            .flatten()
            .map(String::as_str)
    }

    /// Returns the directory in which that command starts.
    pub fn working_dir(&self) -> &str {
        self.working_dir
            .as_deref()
            .filter(|dir| !dir.is_empty())
            .unwrap_or("/")
    }
}

impl Descriptor {
    pub fn digest(&self) -> Result<Digest, ImageError> {
        parse_digest(&self.digest)
    }

    pub fn tag(&self) -> Option<&str> {
        Some(self.annotations.as_ref()?.get(TAG_ANNOTATION)?)
    }

    /// An entry that names no platform may be for any.
    pub fn may_run_here(&self) -> bool {
        self.platform
            .as_ref()
            .is_none_or(|platform| platform.require_native().is_ok())
    }
}

impl Platform {
    /// Fails unless this machine can run programs of this platform.
    pub fn require_native(&self) -> Result<(), ImageError> {
        if self.os == "linux" && self.architecture == native_architecture() {
            return Ok(());
        }
        let platform = text::excerpt(&format!("{}/{}", self.os, self.architecture), 100);
        let native = native_architecture();
        Err(ImageError::Invalid(format!(
            "it is for {platform}, and this machine is linux/{native}"
        )))
    }
}

/// Returns this machine's architecture by Go's name for it, which is the one that images use.
pub fn native_architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}

/// Parses `sha256:HEX`.
pub fn parse_digest(digest: &str) -> Result<Digest, ImageError> {
    let parsed = digest
        .strip_prefix("sha256:")
        .and_then(|hex| hex.parse().ok());
    parsed.ok_or_else(|| {
        ImageError::Invalid(format!(
            "{:?} is not a SHA-256 digest",
            text::excerpt(digest, 200)
        ))
    })
}

/// Reads a document, and checks it against `digest` if one is known. `what` names it in errors.
pub fn read<T: DeserializeOwned>(
    content: impl Read,
    digest: Option<Digest>,
    what: &str,
) -> Result<T, ImageError> {
    let invalid =
        |cause: String| ImageError::Invalid(format!("its {what} cannot be read: {cause}"));
    let mut bytes = Vec::new();
    let read = content.take(MAX_DOCUMENT_BYTES + 1).read_to_end(&mut bytes);
    if bytes.len() as u64 > MAX_DOCUMENT_BYTES {
        return Err(invalid("it is larger than 16 MiB".to_owned()));
    }
    if let Some(digest) = digest.filter(|digest| *digest != Digest::of(&bytes)) {
        return Err(ImageError::DigestMismatch(digest));
    }
    read.map_err(|error| invalid(error.to_string()))?;
    serde_json::from_slice(&bytes).map_err(|error| invalid(text::excerpt(&error.to_string(), 300)))
}
