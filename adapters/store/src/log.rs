//! A run's events, and the artifacts and commits that they refer to.
//!
//! Each event is stored with a link: the SHA-256 of the previous link and the event's JSON. Reading
//! a log verifies this hash chain.

use std::path::Path;

use ropewalk_topology::lessons::LessonProposals;
use ropewalk_topology::{CanaryAssignment, CommitId, Digest, EventRecord, RunId, Usd};

use crate::Store;
use crate::error::StoreError;
use crate::search_text::search_text;
use crate::sql::{Connection, values};
use crate::summary::RunSummary;

const INSERT_ARTIFACT: &str = "INSERT INTO artifacts VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";

/// A pack is stored in parts of this size. PostgreSQL accepts no value over 1 GB, and it counts the
/// time in which a value arrives toward its limit for idle transactions.
const PACK_PART_BYTES: usize = 1 << 20;

/// Where a stored log ends. The default is the head of an empty log.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct LogHead {
    event_count: i64,
    /// The link of the last event.
    link: String,
    /// What the run has cost up to here.
    spent: Usd,
}

impl LogHead {
    pub(crate) fn spent_since(&self, earlier: &Self) -> Usd {
        self.spent.saturating_sub(earlier.spent)
    }

    /// Moves the head past an event that has this JSON.
    fn advance(&mut self, body: &str) {
        self.event_count += 1;
        self.link = Digest::of_parts([self.link.as_str(), body]).to_string();
    }
}

/// Everything that one transaction adds to a run.
#[derive(Debug, Default)]
pub struct EventBatch {
    /// The events, in order.
    pub records: Vec<EventRecord>,
    /// Contents that events refer to by digest, such as prompts and the output of checks.
    pub artifacts: Vec<(Digest, Vec<u8>)>,
    /// Commits that another machine would need in order to take the run over.
    pub commit_packs: Vec<CommitPack>,
    /// The lessons that the run proposes when it ends.
    pub lesson_proposals: Option<LessonProposals>,
}

/// One of a run's commits, packed for machines whose repositories do not have it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CommitPack {
    /// Identifies the pack within its run. A later pack with the same name replaces this one.
    pub name: String,
    /// The commit that the pack makes available.
    pub commit: CommitId,
    /// A git pack of all objects that the commit adds to the run's base.
    pub pack: Vec<u8>,
}

/// An event's JSON and its link.
type EventRow = (String, String);

impl Store {
    /// Reads a run's whole log. It fails if any event was edited, removed or moved.
    pub async fn log(&self, run: &RunId) -> Result<(Vec<EventRecord>, LogHead), StoreError> {
        let attempt = || async {
            let mut transaction = self.database.begin_snapshot().await?;
            let select = "SELECT body, link FROM events WHERE run = $1 ORDER BY position";
            let events: Vec<EventRow> = transaction.rows(select, values![run.as_str()]).await?;
            let select = "SELECT events, link, summary FROM runs WHERE id = $1";
            let run_row: Option<(i64, String, String)> =
                transaction.row(select, values![run.as_str()]).await?;
            transaction.commit().await?;
            Ok((events, run_row))
        };
        let (events, run_row) = self.database.with_retry(attempt).await?;
        let Some((event_count, link, summary)) = run_row else {
            return Err(StoreError::NoSuchRun(run.clone()));
        };

        let mut head = LogHead {
            spent: serde_json::from_str::<RunSummary>(&summary)?.cost.usd,
            ..LogHead::default()
        };
        let records = verify_and_parse(run, &mut head, events)?;
        // The chain alone would not show that events were removed from the end.
        if head.event_count != event_count || head.link != link {
            return Err(altered_log(run, head.event_count + 1));
        }
        Ok((records, head))
    }

    /// Skips the first `seen` records of a run's log, and returns up to `limit` of the rest.
    pub async fn records_after(
        &self,
        run: &RunId,
        seen: u64,
        limit: u32,
    ) -> Result<Vec<EventRecord>, StoreError> {
        // The last record that was seen is read again, because the chain continues from its link.
        let select = "SELECT body, link FROM events WHERE run = $1 AND position >= $2
                      ORDER BY position LIMIT $3";
        let row_limit = u64::from(limit) + u64::from(seen > 0);
        let values = values![run.as_str(), seen, row_limit];
        let mut rows = self.database.rows(select, values).await?.into_iter();

        let mut head = LogHead {
            event_count: seen.cast_signed(),
            ..LogHead::default()
        };
        if seen > 0
            && let Some((_, link)) = rows.next()
        {
            head.link = link;
        }
        verify_and_parse(run, &mut head, rows)
    }

    /// Replaces a run's summary without adding an event. It does nothing unless the log still ends
    /// at `head`.
    pub async fn update_summary(
        &self,
        head: &LogHead,
        summary: &RunSummary,
    ) -> Result<(), StoreError> {
        let update = "UPDATE runs SET summary = $2 WHERE id = $1 AND link = $3";
        let json = serde_json::to_string(summary)?;
        let values = values![summary.run.as_str(), json, head.link.clone()];
        self.database.execute(update, values).await?;
        Ok(())
    }

    /// Returns the content that has this digest, whichever run stored it.
    pub async fn artifact(&self, digest: Digest) -> Result<Vec<u8>, StoreError> {
        // Each run stores its own copy. If the first copy was altered, another may still be intact.
        let first_copy = "SELECT content FROM artifacts WHERE digest = $1 LIMIT 1";
        let all_copies = "SELECT content FROM artifacts WHERE digest = $1";
        let values = values![digest.to_string()];
        for select in [first_copy, all_copies] {
            for (content,) in self.database.rows::<(Vec<u8>,)>(select, values).await? {
                if Digest::of(&content) == digest {
                    return Ok(content);
                }
            }
        }
        Err(StoreError::AlteredArtifact(digest))
    }

    /// Stores content that belongs to something other than a run, such as an experiment, and
    /// returns the digest by which [`Self::artifact`] finds it.
    pub async fn add_artifact(&self, owner: &str, content: &[u8]) -> Result<Digest, StoreError> {
        let digest = Digest::of(content);
        let values = values![digest.to_string(), owner, content];
        self.database.execute(INSERT_ARTIFACT, values).await?;
        Ok(digest)
    }

    /// Stores a pack for a commit that was made outside the process that drives the run.
    pub async fn add_commit_pack(&self, run: &RunId, pack: &CommitPack) -> Result<(), StoreError> {
        let attempt = || async {
            let mut transaction = self.database.begin().await?;
            write_commit_pack(&mut transaction, run.as_str(), pack).await?;
            transaction.commit().await
        };
        self.database.with_retry(attempt).await
    }

    /// Returns the name and the commit of each of a run's [`CommitPack`]s.
    pub async fn commit_packs(&self, run: &RunId) -> Result<Vec<(String, CommitId)>, StoreError> {
        let select = "SELECT name, tip FROM parcels WHERE run = $1 AND part = 0";
        let rows: Vec<(String, String)> = self.database.rows(select, values![run.as_str()]).await?;
        Ok(rows
            .into_iter()
            .map(|(name, commit)| (name, CommitId::from_hex(commit)))
            .collect())
    }

    /// Reads one of the packs that [`Self::commit_packs`] lists.
    pub async fn commit_pack(&self, run: &RunId, name: &str) -> Result<CommitPack, StoreError> {
        let select = "SELECT tip, pack FROM parcels WHERE run = $1 AND name = $2 ORDER BY part";
        let values = values![run.as_str(), name];
        let parts: Vec<(String, Vec<u8>)> = self.database.rows(select, values).await?;
        let Some((commit, _)) = parts.first() else {
            return Err(StoreError::NoSuchRun(run.clone()));
        };
        let commit = CommitId::from_hex(commit);
        let mut pack = Vec::new();
        for (_, part) in parts {
            pack.extend(part);
        }
        Ok(CommitPack {
            name: name.to_owned(),
            commit,
            pack,
        })
    }
}

/// The result of [`write()`].
pub(crate) struct WrittenBatch {
    pub head: LogHead,
    /// Whether an earlier try, whose answer was lost, had committed this very batch.
    pub was_stored_before: bool,
}

/// Writes a batch after `head`, and updates the run's row. It is safe to repeat.
pub(crate) async fn write(
    transaction: &mut Connection,
    repository: &Path,
    head: &LogHead,
    batch: &EventBatch,
    summary: &RunSummary,
) -> Result<WrittenBatch, StoreError> {
    let run = summary.run.as_str();
    for (digest, content) in &batch.artifacts {
        let values = values![digest.to_string(), run, content.as_slice()];
        transaction.execute(INSERT_ARTIFACT, values).await?;
    }
    for pack in &batch.commit_packs {
        write_commit_pack(transaction, run, pack).await?;
    }

    let mut new_head = LogHead {
        spent: summary.cost.usd,
        ..head.clone()
    };
    let mut was_stored_before = false;
    for record in &batch.records {
        let body = serde_json::to_string(record)?;
        new_head.advance(&body);
        if !was_stored_before {
            let insert = "INSERT INTO events VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING";
            let values = values![run, new_head.event_count, body, new_head.link.as_str()];
            was_stored_before = !transaction.execute(insert, values).await?;
        }
    }

    // If a position was taken, the stored link tells whether this batch or another took it.
    let expected_head = if was_stored_before { &new_head } else { head };
    let upsert = "
        INSERT INTO runs (id, repository, admitted_at_ms, summary, events, link,
            verdict, needs_user, is_trial, search_text)
        VALUES ($1, $2, $3, $4, $5, $6, $8, $9, $10, $11)
        ON CONFLICT (id) DO UPDATE
            SET summary = $4, events = $5, link = $6, verdict = $8, needs_user = $9
            WHERE runs.link = $7";
    let values = values![
        run,
        repository,
        summary.created_at_ms,
        serde_json::to_string(summary)?,
        new_head.event_count,
        new_head.link.clone(),
        expected_head.link.clone(),
        summary.verdict_column(),
        u32::from(summary.waits_for.is_some()),
        u32::from(summary.trial.is_some()),
        search_text(summary),
    ];
    if !transaction.execute(upsert, values).await? {
        return Err(StoreError::ConcurrentWrite(summary.run.clone()));
    }

    if let Some(observation) = &summary.canary_observation {
        let cohort =
            CanaryAssignment::cohort(observation.canary_assignment.rollout, observation.bundle);
        let update = "UPDATE runs SET cohort = $2, exposure = $3 WHERE id = $1";
        let values = values![run, cohort.to_string(), serde_json::to_string(observation)?];
        transaction.execute(update, values).await?;
    }
    Ok(WrittenBatch {
        head: new_head,
        was_stored_before,
    })
}

async fn write_commit_pack(
    transaction: &mut Connection,
    run: &str,
    pack: &CommitPack,
) -> Result<(), StoreError> {
    let name = pack.name.as_str();
    let delete = "DELETE FROM parcels WHERE run = $1 AND name = $2";
    transaction.execute(delete, values![run, name]).await?;
    for (number, part) in (0_u32..).zip(pack.pack.chunks(PACK_PART_BYTES)) {
        let insert = "INSERT INTO parcels VALUES ($1, $2, $3, $4, $5)";
        let values = values![run, name, number, pack.commit.as_str(), part];
        transaction.execute(insert, values).await?;
    }
    Ok(())
}

/// Checks that the rows continue the hash chain from `head`, and moves `head` past them.
fn verify_and_parse(
    run: &RunId,
    head: &mut LogHead,
    rows: impl IntoIterator<Item = EventRow>,
) -> Result<Vec<EventRecord>, StoreError> {
    let mut records = Vec::new();
    for (body, link) in rows {
        head.advance(&body);
        if head.link != link {
            return Err(altered_log(run, head.event_count));
        }
        records.push(serde_json::from_str(&body)?);
    }
    Ok(records)
}

fn altered_log(run: &RunId, position: i64) -> StoreError {
    StoreError::AlteredLog {
        run: run.clone(),
        position: position.cast_unsigned(),
    }
}
