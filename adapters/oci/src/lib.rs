//! Pulls OCI images from a registry or a directory, and unpacks their layers.
