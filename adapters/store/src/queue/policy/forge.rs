//! The forges that a tenant's policy names.

use serde::Deserialize;

/// Says which kind of forge a server is, and which token a tenant's runs use there.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TenantForge {
    /// The software that the server runs.
    pub kind: TenantForgeKind,
    /// The address of the server's web pages.
    pub url: String,
    /// The variable in the daemon's environment that holds the token.
    pub token_env: String,
}

/// The values of a forge's `kind` in a policy.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TenantForgeKind {
    /// github.com or GitHub Enterprise.
    GitHub,
    /// gitlab.com or a self-managed GitLab.
    GitLab,
    /// Gitea.
    Gitea,
    /// Forgejo.
    Forgejo,
}
