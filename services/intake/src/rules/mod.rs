//! Decides what should happen to an issue or a pull request, and writes the texts for agents and
//! for people. Nothing here does any I/O.

pub mod comments;
pub mod follow_up;
pub mod labelling;
pub mod prompts;
pub mod run_state;
pub mod status;
mod visible_text;
