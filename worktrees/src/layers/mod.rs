//! Immutable layers of files, stacks of them, and copies of a stack for tiers without overlays.

pub mod copy_index;
pub mod dir_copy;
pub mod layer;
pub mod merged_dir;
pub mod stack;
pub mod whiteout_style;
