//! The parts of Git LFS that its filter does not handle.

mod settings;
mod storage;
mod upload;

use bstr::ByteSlice;

/// The specification of Git LFS keeps a pointer file below this size.
const MAX_POINTER_BYTES: usize = 1024;

/// Returns the SHA-256 that an LFS pointer file refers to, or `None` for any other content.
pub(crate) fn lfs_object_id(content: &[u8]) -> Option<String> {
    let is_pointer = content.len() < MAX_POINTER_BYTES && content.starts_with(b"version http");
    if !is_pointer {
        return None;
    }
    let id = content
        .lines()
        .find_map(|line| line.strip_prefix(b"oid sha256:"))?;
    (id.len() == 64 && id.iter().all(u8::is_ascii_hexdigit)).then(|| id.to_str_lossy().into_owned())
}
