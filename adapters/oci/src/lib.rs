//! Fetches OCI images from registries and from folders, and unpacks them into a directory, without
//! root and without a container runtime.
//!
//! Nothing in an image is trusted. Every manifest and layer is checked against its digest before it
//! is read, and no layer can touch a file outside the directory.
//!
//! All functions block. Those that use a registry must be called on one of tokio's blocking
//! threads.

mod compression;
mod documents;
mod error;
mod layout;
mod registry;
mod source;
mod unpack;

pub use documents::ImageConfig;
pub use error::ImageError;
pub use source::{ImageSource, PullProgress};
