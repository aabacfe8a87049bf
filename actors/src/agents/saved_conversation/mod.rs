//! Saves the session files of an agent's program when it ends, and restores them for its next
//! launch.
//!
//! A driver names the files in [`AgentDriver::conversation_files`](super::AgentDriver), and calls
//! [`AgentInvocation::note_conversation`] once it knows the session's id. The note is kept beside
//! the worktree, so the files are saved even if the supervisor dies first.

mod archive;

use std::fmt::Display;
use std::path::PathBuf;

use ropewalk_topology::{
    Agent, Digest, Event, RepoPath, Role, SavedConversation, TranscriptEntry, Usd,
};
use ropewalk_worktrees::Worktree;

use self::archive::{Archive, ArchiveError, MAX_MIB};
use super::driver_for;
use super::invocation::AgentInvocation;
use crate::context::Context;
use crate::error::Error;

const NOTE: &str = "conversation";
/// Directories with these names hold downloads, logs or keys, and never a conversation.
const SKIPPED_DIRECTORIES: [&str; 8] = [
    ".cache",
    ".npm",
    "node_modules",
    "log",
    "logs",
    ".ssh",
    ".aws",
    ".gnupg",
];
/// A file whose name has one of these words holds a sign-in or a key. The run does not know such a
/// key if the agent obtained it by itself, and so could not redact it.
const SIGN_IN_WORDS: [&str; 11] = [
    "auth",
    "oauth",
    "creds",
    "credentials",
    "secrets",
    "token",
    "tokens",
    "env",
    "netrc",
    "npmrc",
    "pem",
];

/// A saved conversation that is ready to be loaded.
pub(super) struct RestoredConversation {
    /// The program's own id for the session.
    pub id: String,
    /// What to send in place of the whole prompt. It is already redacted.
    pub prompt: String,
    /// The session files, by their paths under the private home directory.
    pub files: Vec<(PathBuf, Vec<u8>)>,
    /// See [`SavedConversation::charged`].
    pub charged: Usd,
}

impl AgentInvocation<'_> {
    /// Returns the conversation that this launch continues. With `None`, the agent starts a new one
    /// with the whole prompt.
    pub(super) async fn restore_conversation(
        &self,
        worktree: &Worktree,
    ) -> Result<Option<RestoredConversation>, Error> {
        let Some(continuation) = self
            .conversation
            .and_then(|plan| plan.continuation.as_ref())
        else {
            return Ok(None);
        };
        let saved = &continuation.conversation;
        // Only a failure of the log is an error here. The artifact may belong to an earlier run
        // that has since been removed.
        self.context.journal.sync().await?;
        let bytes = match self.context.journal.artifact(saved.files).await {
            Ok(bytes) => bytes,
            Err(error) => return self.report_fresh_start(error).map(|()| None),
        };
        let directory = directory_of(worktree);
        let restoring = async {
            let archive = Archive::decode(bytes).await?;
            let mut prompt = continuation.prompt.clone();
            if archive.directory != directory {
                prompt += &format!(
                    "\nThe worktree has moved from {} to {directory}. Use only the new path.\n",
                    archive.directory
                );
            }
            Ok::<_, ArchiveError>(RestoredConversation {
                id: saved.id.clone(),
                charged: saved.charged,
                prompt: self.context.redact(&prompt),
                files: archive.into_files(&directory).await?,
            })
        };
        match restoring.await {
            Ok(restored) => Ok(Some(restored)),
            Err(error) => self.report_fresh_start(error).map(|()| None),
        }
    }

    /// Tells the user that a saved conversation is of no use, and that the whole prompt is sent.
    pub(super) fn report_fresh_start(&self, cause: impl Display) -> Result<(), Error> {
        let text = format!("the saved conversation was not loaded: {cause}");
        self.transcript.report(TranscriptEntry::Notice { text });
        let text = format!(
            "{} could not continue its saved conversation, so it started a new one with the whole \
             prompt",
            self.role
        );
        self.context.journal.record_notice(self.role, text)
    }

    /// Marks the session with this id to be saved when the program has ended. Call this only after
    /// the model has replied in this launch, because until then the files may lack the prompt.
    pub(super) fn note_conversation(&self, worktree: &Worktree, id: &str) {
        self.note_conversation_with(worktree, id, Usd::ZERO, true);
    }

    /// Like [`Self::note_conversation`], with the value of [`SavedConversation::charged`]. Unless
    /// the session is sure to have the prompt, the next launch sends every section of it again.
    pub(super) fn note_conversation_with(
        &self,
        worktree: &Worktree,
        id: &str,
        charged: Usd,
        has_prompt: bool,
    ) {
        if let Some(plan) = self.conversation {
            let sections: &[Digest] = if has_prompt { &plan.sections } else { &[] };
            let json = serde_json::to_vec(&(id, sections, charged)).unwrap_or_default();
            worktree.save_note(NOTE, &json);
        }
    }
}

/// Stores the conversation that was noted in `worktree`, if any. If it cannot be stored, the next
/// launch continues from the conversation that was saved before.
pub(super) async fn save(
    context: &Context,
    role: &Role,
    agent: &Agent,
    worktree: &Worktree,
) -> Result<(), Error> {
    let note = worktree.note(NOTE);
    let Ok((id, sections, charged)) = serde_json::from_slice::<(String, Vec<Digest>, Usd)>(&note)
    else {
        return Ok(());
    };
    let secrets = context.worktrees.secrets();
    let paths = driver_for(agent).conversation_files(&id);
    let Some(paths) = paths.filter(|_| secrets.find(id.as_bytes()).is_none()) else {
        return Ok(());
    };
    let report = |cause: &dyn Display| {
        let text = format!("the conversation of {role} was not saved: {cause}");
        context.journal.record_notice(role, context.redact(&text))
    };
    let mut files = match worktree
        .written_home_files(&paths, is_skipped, MAX_MIB << 20)
        .await
    {
        Ok(Some(files)) => files,
        Ok(None) => return report(&format_args!("its files are larger than {MAX_MIB} MiB")),
        Err(error) => return report(&error),
    };
    files.retain(|(path, _)| !is_sign_in(path) && secrets.find(path.as_bytes()).is_none());
    let encoded = match Archive::new(directory_of(worktree), files).await {
        Ok(archive) if archive.is_empty() => return Ok(()),
        Ok(archive) => archive.encode(secrets.clone()).await,
        Err(error) => Err(error),
    };
    let files = match encoded {
        Ok(bytes) => context.journal.add_artifact(bytes),
        Err(error) => return report(&error),
    };
    let saved = SavedConversation {
        format: agent.conversation_format(),
        agent: context
            .journal
            .read(|run| run.listed_agent_in(role).map(str::to_owned)),
        id,
        files,
        sections,
        charged,
    };
    context
        .journal
        .record(role, Event::ConversationSaved(saved))
}

fn is_skipped(directory: &RepoPath) -> bool {
    SKIPPED_DIRECTORIES
        .iter()
        .any(|name| directory.file_name() == name.as_bytes())
}

fn is_sign_in(file: &RepoPath) -> bool {
    let name = String::from_utf8_lossy(file.file_name()).to_lowercase();
    name.split(['.', '_', '-'])
        .any(|word| SIGN_IN_WORDS.contains(&word))
}

fn directory_of(worktree: &Worktree) -> String {
    worktree.working_dir().to_string_lossy().into_owned()
}
