//! The kinds of forge that Ropewalk supports.

/// The software that a forge runs, which decides the API that is used.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ForgeKind {
    /// github.com or GitHub Enterprise.
    GitHub,
    /// gitlab.com or a self-managed GitLab.
    GitLab,
    /// Gitea, or Forgejo, which has the same API.
    Gitea,
}

impl ForgeKind {
    /// The name that messages use.
    pub const fn name(self) -> &'static str {
        match self {
            Self::GitHub => "GitHub",
            Self::GitLab => "GitLab",
            Self::Gitea => "Gitea",
        }
    }

    /// What to tell the user when the forge refuses a request.
    pub fn request_hint(self) -> &'static str {
        match self {
            Self::GitHub => "check that the token may write pull requests, and any GITHUB_API_URL",
            Self::GitLab => "check that the token has the scope `api` and the role Developer",
            Self::Gitea => "check that the token has the scope `write:repository`",
        }
    }
}
