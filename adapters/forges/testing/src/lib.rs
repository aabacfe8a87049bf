//! Forges for tests: [`Gitea`] is a real server on loopback, and [`MockForge`] is a mock of GitHub
//! or GitLab. Through [`TestForge`], a test does on any of them what people do on a forge.
//!
//! Every function blocks, and panics if it fails.

mod gitea;
mod mock;
mod test_forge;

pub use gitea::Gitea;
pub use mock::{Fault, MOCK_TOKEN, MockForge, Pull, State};
pub use test_forge::{BOT, MAINTAINER, OUTSIDER, REPOSITORY, TestForge};
