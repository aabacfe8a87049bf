//! Reads an OCI image layout, which is a folder with an `index.json` and a `blobs` directory.

use std::fs::File;
use std::path::{Path, PathBuf};

use ropewalk_sandbox::file_tree;
use ropewalk_types::{Digest, text};

use crate::documents::{self, Descriptor, Index, native_architecture};
use crate::error::ImageError;

pub struct Layout {
    dir: PathBuf,
    tag: Option<String>,
}

impl Layout {
    /// `location` is `FOLDER` or `FOLDER:TAG`. A relative folder starts at `base_dir`.
    pub fn new(location: &str, base_dir: &Path) -> Self {
        let absolute = |folder: &str| match (folder.strip_prefix("~/"), std::env::home_dir()) {
            (Some(rest), Some(home)) => home.join(rest),
            _ => base_dir.join(folder),
        };
        match location.split_once(':') {
            Some((folder, tag)) if !absolute(location).is_dir() => Self {
                dir: absolute(folder),
                tag: Some(tag.to_owned()),
            },
            _ => Self {
                dir: absolute(location),
                tag: None,
            },
        }
    }

    /// Returns the digest of the image with the wanted tag. Without a tag, that is the only image
    /// for this machine, or else the one tagged `latest`.
    pub fn resolve(&self) -> Result<Digest, ImageError> {
        let index: Index = documents::read(self.open("index.json")?, None, "index.json")?;
        let usable: Vec<&Descriptor> = index
            .manifests
            .iter()
            .filter(|entry| entry.may_run_here())
            .collect();
        let wanted = self.tag.as_deref().unwrap_or("latest");
        let found = match usable[..] {
            [] => {
                let native = native_architecture();
                return Err(ImageError::Invalid(format!(
                    "it has no image for linux/{native}"
                )));
            }
            [only] if self.tag.is_none() => Some(only),
            _ => usable
                .iter()
                .copied()
                .find(|entry| entry.tag() == Some(wanted)),
        };
        found.map_or_else(
            || {
                let tags = text::list(usable.iter().filter_map(|entry| entry.tag()), 20);
                Err(ImageError::Invalid(format!(
                    "it has no image with the tag {wanted:?}; `oci:FOLDER:TAG` can choose \
                     among: {tags}"
                )))
            },
            Descriptor::digest,
        )
    }

    pub fn blob(&self, digest: Digest) -> Result<File, ImageError> {
        self.open(&format!("blobs/sha256/{digest}"))
    }

    /// Follows symlinks, which build tools such as Bazel put into a layout, but opens no FIFO.
    fn open(&self, name: &str) -> Result<File, ImageError> {
        let path = self.dir.join(name);
        let opened = path
            .canonicalize()
            .and_then(|real| file_tree::open_regular(&real));
        opened.map_err(|source| ImageError::Unreadable { path, source })
    }
}
