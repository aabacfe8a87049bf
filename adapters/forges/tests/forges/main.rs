//! Tests of the clients against a real Gitea, and against mocks of GitHub and GitLab.

mod choice;
mod contract;
mod helpers;
mod http;
mod webhooks;
