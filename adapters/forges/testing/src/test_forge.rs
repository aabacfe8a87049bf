//! What a test can do on every forge.

/// The repository that every forge starts with.
pub const REPOSITORY: &str = "acme/shop";
/// The account of the token that Ropewalk is given.
pub const BOT: &str = "ropewalk-bot";
/// A user with write access.
pub const MAINTAINER: &str = "maintainer";
/// A user who can only read, comment and review.
pub const OUTSIDER: &str = "outsider";

/// The `PATH` of the commands that this crate runs.
pub(crate) const PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// One repository on a forge, as its users see it. Each `user` is a login.
pub trait TestForge {
    /// The variables that give Ropewalk the server's address and the token of [`BOT`].
    fn environment(&self) -> Vec<(&'static str, String)>;
    /// The repository's URL, without credentials. A mock does not serve git there, so a test makes
    /// git use [`Self::git_url`] with an `insteadOf` setting.
    fn remote_url(&self) -> String;
    /// A URL or a path that git can fetch from and push to without further credentials.
    fn git_url(&self) -> String;
    /// Creates another empty repository of the owner `acme` on the same server.
    fn add_repository(&self, name: &str) -> Box<dyn TestForge>;
    /// Creates a user who can read or write the repository.
    fn add_user(&self, user: &str, can_write: bool);

    /// Opens an issue and returns its number.
    fn open_issue(&self, user: &str, title: &str, body: &str) -> u64;
    /// Changes the title or the body, at a later second than anything before.
    fn edit_issue(&self, user: &str, issue: u64, title: Option<&str>, body: Option<&str>);
    /// Closes an issue as [`MAINTAINER`].
    fn close_issue(&self, issue: u64);
    /// Adds a label to an issue, after creating the label if needed.
    fn add_label(&self, user: &str, issue: u64, label: &str);
    /// Removes a label from an issue.
    fn remove_label(&self, user: &str, issue: u64, label: &str);
    /// Comments on an issue.
    fn comment(&self, user: &str, issue: u64, body: &str);
    /// Returns the author and the text of each comment on an issue, oldest first.
    fn comments(&self, issue: u64) -> Vec<(String, String)>;

    /// Returns the number and the head branch of each pull request, open or not, oldest first.
    fn pull_requests(&self) -> Vec<(u64, String)>;
    /// Closes a pull request without merging it.
    fn close_pull_request(&self, pull: u64);
    /// Submits a review that requests changes. Each of `lines` is a path, a line and a comment.
    fn request_changes(&self, user: &str, pull: u64, body: &str, lines: &[(&str, u64, &str)]);
    /// Submits a review that approves.
    fn approve(&self, user: &str, pull: u64);
    /// Sets a status on a commit, as a CI service outside the forge does.
    fn set_status(&self, commit: &str, name: &str, has_passed: bool, description: &str);
}
