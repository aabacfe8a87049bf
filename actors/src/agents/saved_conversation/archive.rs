//! The stored form of an agent's session files: compressed JSON with no secret in it.

use std::collections::BTreeMap;
use std::fs::Permissions;
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use ropewalk_store::{SqliteDumpError, dump_sqlite, restore_sqlite};
use ropewalk_topology::Secrets;
use ropewalk_worktrees::WrittenFile;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::task::spawn_blocking;

/// The most that the session files of one conversation may hold.
pub(super) const MAX_MIB: u64 = 32;
/// Escaping makes the JSON larger than the files, at worst by this factor.
const MAX_EXPANSION: u64 = 8;
const SQLITE_HEADER: &[u8] = b"SQLite format 3\0";
const WAL_SUFFIX: &str = "-wal";

/// Why session files could not be stored or restored.
#[derive(Debug, thiserror::Error)]
pub(super) enum ArchiveError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    Database(#[from] SqliteDumpError),
    #[error(transparent)]
    Task(#[from] tokio::task::JoinError),
}

/// Session files, by their paths under the private home directory.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Archive {
    /// The worktree's path, as the agent saw it.
    pub directory: String,
    texts: BTreeMap<String, String>,
    /// The dump of each SQLite database.
    databases: BTreeMap<String, String>,
}

impl Archive {
    /// Keeps the text files and the SQLite databases. Any other file is left out, because a secret
    /// in it could not be found.
    pub async fn new(directory: String, files: Vec<WrittenFile>) -> Result<Self, ArchiveError> {
        let mut archive = Self {
            directory,
            ..Self::default()
        };
        for (path, content) in &files {
            let path = path.to_text().into_owned();
            if content.starts_with(SQLITE_HEADER) {
                let scratch = private_directory()?;
                let copy = scratch.path().join("database");
                tokio::fs::write(&copy, content).await?;
                let log_path = format!("{path}{WAL_SUFFIX}");
                if let Some((_, log)) = files.iter().find(|(path, _)| path.to_text() == log_path) {
                    let name = format!("database{WAL_SUFFIX}");
                    tokio::fs::write(scratch.path().join(name), log).await?;
                }
                archive.databases.insert(path, dump_sqlite(&copy).await?);
            } else if !content.contains(&0) && !path.ends_with(WAL_SUFFIX) {
                // A program that is killed may have written only part of its last character.
                let text = String::from_utf8_lossy(content).into_owned();
                archive.texts.insert(path, text);
            }
        }
        Ok(archive)
    }

    pub fn is_empty(&self) -> bool {
        self.texts.is_empty() && self.databases.is_empty()
    }

    /// Redacts and compresses the files.
    pub async fn encode(mut self, secrets: Secrets) -> Result<Vec<u8>, ArchiveError> {
        let encode = move || {
            if !secrets.is_empty() {
                for text in self.texts.values_mut().chain(self.databases.values_mut()) {
                    *text = redact_nested_json(text, &secrets);
                }
            }
            let mut encoder = io::BufWriter::new(GzEncoder::new(Vec::new(), Compression::fast()));
            serde_json::to_writer(&mut encoder, &self)?;
            Ok(encoder.into_inner().map_err(io::Error::from)?.finish()?)
        };
        spawn_blocking(encode).await?
    }

    pub async fn decode(bytes: Vec<u8>) -> Result<Self, ArchiveError> {
        let decode = move || {
            let json = GzDecoder::new(&bytes[..]).take((MAX_MIB * MAX_EXPANSION) << 20);
            serde_json::from_reader(io::BufReader::new(json))
        };
        Ok(spawn_blocking(decode).await??)
    }

    /// Returns the files for an agent whose worktree is at `directory`. A database value that is
    /// the old directory becomes the new one. The messages stay as they are, because a provider may
    /// refuse a conversation whose beginning has changed.
    pub async fn into_files(
        self,
        directory: &str,
    ) -> Result<Vec<(PathBuf, Vec<u8>)>, ArchiveError> {
        let texts = self.texts.into_iter();
        let mut files: Vec<_> = texts
            .map(|(path, text)| (path.into(), text.into()))
            .collect();
        let [old, new] = [&self.directory, directory].map(|path| Value::from(path).to_string());
        for (path, dump) in self.databases {
            let scratch = private_directory()?;
            let database = scratch.path().join("database");
            restore_sqlite(&dump.replace(&old, &new), &database).await?;
            files.push((path.into(), tokio::fs::read(database).await?));
        }
        Ok(files)
    }
}

/// A database is copied here before it is redacted, so no other user may read it.
fn private_directory() -> io::Result<tempfile::TempDir> {
    let permissions = Permissions::from_mode(0o700);
    tempfile::Builder::new().permissions(permissions).tempdir()
}

/// Redacts a text that may be JSON or JSON lines. JSON escapes can hide a secret from a plain
/// search, so each string is also decoded and redacted in the same way.
fn redact_nested_json(text: &str, secrets: &Secrets) -> String {
    let redact_document = |text: &str| {
        if !text.starts_with(['{', '[']) {
            return None;
        }
        let mut document: Value = serde_json::from_str(text).ok()?;
        let line_break = if text.ends_with('\n') { "\n" } else { "" };
        Some(if redact_strings(&mut document, secrets) {
            format!("{document}{line_break}")
        } else {
            text.to_owned()
        })
    };
    let decoded = redact_document(text).unwrap_or_else(|| {
        text.split_inclusive('\n')
            .map(|line| redact_document(line).unwrap_or_else(|| line.to_owned()))
            .collect()
    });
    secrets.redact_text(&decoded)
}

/// Returns whether any string has changed.
fn redact_strings(document: &mut Value, secrets: &Secrets) -> bool {
    let mut has_changed = false;
    let mut pending = vec![document];
    while let Some(value) = pending.pop() {
        match value {
            Value::Array(items) => pending.extend(items),
            Value::Object(fields) => pending.extend(fields.values_mut()),
            Value::String(text) => {
                let redacted = redact_nested_json(text, secrets);
                has_changed |= redacted != *text;
                *text = redacted;
            }
            _ => {}
        }
    }
    has_changed
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_secret_is_found_behind_any_depth_of_escapes_and_other_lines_stay_as_they_are() {
        let secret = "first \"line\"\nsecond\\line";
        let secrets = Secrets::new([("API_KEY".to_owned(), secret.to_owned())]);
        let lines = |value: &str| {
            let inner = json!({"output": format!("it is {value}.")}).to_string();
            format!("{{ \"n\": 1.10 }}\n{}\n{{\"cut", json!({"data": [inner]}))
        };
        let redacted = redact_nested_json(&lines(secret), &secrets);
        assert_eq!(redacted, lines("[redacted API_KEY]"));
    }
}
