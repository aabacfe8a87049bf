//! The name of an OCI image, as a plan gives it.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Digest;

const LAYOUT_PREFIX: &str = "oci:";
const DIGEST_PREFIX: &str = "@sha256:";
const MAX_BYTES: usize = 4096;

/// An image in a registry, such as `docker.io/library/node:22`, or in a folder with an OCI image
/// layout, such as `oci:images/dev`. Either may end in `@sha256:DIGEST`.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct ImageReference {
    name: String,
    digest: Option<Digest>,
}

impl ImageReference {
    /// Returns the reference without its digest.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns the digest of the image's manifest or index, if the reference is pinned to one.
    pub fn digest(&self) -> Option<Digest> {
        self.digest
    }

    /// Returns a reference to the same place that is pinned to `digest`.
    pub fn pinned_to(&self, digest: Digest) -> Self {
        Self {
            name: self.name.clone(),
            digest: Some(digest),
        }
    }

    /// Returns the `FOLDER` or `FOLDER:TAG` after `oci:`, or `None` for an image in a registry.
    pub fn layout(&self) -> Option<&str> {
        self.name.strip_prefix(LAYOUT_PREFIX)
    }
}

/// Text that cannot be parsed as an [`ImageReference`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("this is not the name of an image")]
pub struct ImageReferenceError;

impl FromStr for ImageReference {
    type Err = ImageReferenceError;

    fn from_str(text: &str) -> Result<Self, ImageReferenceError> {
        let (name, digest) = match text.rsplit_once(DIGEST_PREFIX) {
            Some((name, hex)) => (name, Some(hex.parse().or(Err(ImageReferenceError))?)),
            None => (text, None),
        };
        let is_valid = match name.strip_prefix(LAYOUT_PREFIX) {
            Some(folder) => !folder.is_empty() && !folder.contains(char::is_control),
            None => is_registry_name(name),
        };
        if !is_valid || text.len() > MAX_BYTES {
            return Err(ImageReferenceError);
        }
        Ok(Self {
            name: name.to_owned(),
            digest,
        })
    }
}

/// Whether `name` has the form `[HOST[:PORT]/]PATH[:TAG]`. That leaves no room for a password.
fn is_registry_name(name: &str) -> bool {
    let is_word = |word: &str| {
        word.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
            && word
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    };
    let mut parts: Vec<&str> = name.split('/').collect();
    let last = parts.pop().unwrap_or_default();
    let (last, tag) = last.split_once(':').unwrap_or((last, "latest"));
    if let Some(host) = parts.first_mut()
        && let Some((name, port)) = host.split_once(':')
        && port.parse::<u16>().is_ok()
    {
        *host = name;
    }
    parts.into_iter().chain([last, tag]).all(is_word)
}

impl TryFrom<String> for ImageReference {
    type Error = ImageReferenceError;

    fn try_from(text: String) -> Result<Self, ImageReferenceError> {
        text.parse()
    }
}

impl From<ImageReference> for String {
    fn from(image: ImageReference) -> Self {
        image.to_string()
    }
}

impl fmt::Display for ImageReference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        match self.digest {
            Some(digest) => write!(f, "{DIGEST_PREFIX}{digest}"),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reference_names_a_registry_or_a_folder() {
        let pinned = format!("localhost:5000/a/b:1.2@sha256:{}", Digest::of("a"));
        for text in ["node", "node:22", "oci:/a b/c", "oci:dev:v1", &pinned] {
            assert_eq!(text.parse::<ImageReference>().unwrap().to_string(), text);
        }
        for text in [
            "",
            "oci:",
            "node:",
            "a b",
            "https://example.com/a",
            "user:password@example.com/a",
            "example.com/../a",
            "node@sha256:12",
        ] {
            assert!(text.parse::<ImageReference>().is_err(), "{text}");
        }
    }
}
