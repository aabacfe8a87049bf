//! Stores the new output of running agents and checks a few times a second, and removes the old.

use std::collections::VecDeque;
use std::mem;
use std::sync::Weak;
use std::time::Duration;

use ropewalk_store::{LiveBatch, LiveContent, LiveKey, LiveUpdate, OutputChunk};
use ropewalk_topology::text;

use super::{LiveState, Source, Writer};

/// How long new output waits before it is stored. All output of that time shares one transaction.
const WRITE_DELAY: Duration = Duration::from_millis(250);
/// The most that one write stores of a source's output. If there is more, the start is left out.
const MAX_CHUNK_BYTES: u64 = 32 << 10;
/// A source that prints this much between two writes is too fast for anyone to read, so a much
/// smaller part of its output is stored.
const FLOOD_BYTES: u64 = 256 << 10;
const FLOOD_CHUNK_BYTES: u64 = 2 << 10;
/// How much of the end of a source's output stays in the store.
const MAX_KEPT_BYTES: usize = 128 << 10;
/// About how much a chunk takes in the store besides its text.
const CHUNK_OVERHEAD_BYTES: usize = 300;
const MAX_ACTION_CHARS: usize = 160;

/// What the store has of one source's output.
struct PublishedOutput {
    source: Weak<Source>,
    /// The offset at which the next chunk starts.
    end: u64,
    /// The key and the size of each stored chunk, oldest first.
    chunks: VecDeque<(LiveKey, usize)>,
    kept_bytes: usize,
}

pub(super) async fn publish(state: &LiveState, writer: &Writer<'_>) {
    let mut outputs: Vec<PublishedOutput> = Vec::new();
    loop {
        state.has_news.notified().await;
        tokio::time::sleep(WRITE_DELAY).await;
        let new_sources = mem::take(&mut *state.new_outputs.lock());
        outputs.extend(new_sources.into_iter().map(|source| PublishedOutput {
            source,
            end: 0,
            chunks: VecDeque::new(),
            kept_bytes: 0,
        }));

        let mut batch = LiveBatch::default();
        outputs.retain_mut(|output| {
            let is_running = output.source.strong_count() > 0;
            output.drop_old_chunks(if is_running { MAX_KEPT_BYTES } else { 0 }, &mut batch);
            is_running
        });
        let mut updates = Vec::new();
        let mut owners = Vec::new();
        for output in &mut outputs {
            if let Some(source) = output.source.upgrade()
                && let Some(chunk) = next_chunk(&source, output.end)
            {
                let role = &source.id.session.role;
                state.journal.report_activity(role, &chunk.action);
                output.end = chunk.end;
                owners.push((output, chunk.text.len() + CHUNK_OVERHEAD_BYTES));
                updates.push(LiveUpdate {
                    source: source.id.clone(),
                    content: LiveContent::Output(chunk),
                });
            }
        }
        let keys = writer.write(updates, batch).await;
        for ((output, bytes), key) in owners.into_iter().zip(keys) {
            output.chunks.push_back((key, bytes));
            output.kept_bytes += bytes;
        }
    }
}

impl PublishedOutput {
    fn drop_old_chunks(&mut self, max_bytes: usize, batch: &mut LiveBatch) {
        while self.kept_bytes > max_bytes
            && let Some((key, bytes)) = self.chunks.pop_front()
        {
            self.kept_bytes -= bytes;
            batch.removed.push(key);
        }
    }
}

/// Returns what the source has printed after `offset`, if that is anything.
fn next_chunk(source: &Source, offset: u64) -> Option<OutputChunk> {
    let (start, mut bytes, last_line) = {
        let output = source.output.lock();
        if output.len() == offset {
            return None;
        }
        let max_bytes = match output.len() - offset {
            FLOOD_BYTES.. => FLOOD_CHUNK_BYTES,
            _ => MAX_CHUNK_BYTES,
        };
        let start = offset.max(output.len().saturating_sub(max_bytes));
        (start, output.since(start), output.last_line())
    };
    // The rest of a character that has been cut in two comes with the next chunk.
    let last = bytes.utf8_chunks().last()?.invalid();
    if str::from_utf8(last).is_err_and(|error| error.error_len().is_none()) {
        bytes.truncate(bytes.len() - last.len());
    }
    let action = match (&source.id.check, source.action.lock().clone()) {
        (Some((check, _)), _) => format!("check {check}: {last_line}"),
        (None, action) => action.unwrap_or(last_line),
    };
    (!bytes.is_empty()).then(|| OutputChunk {
        start,
        end: start + bytes.len() as u64,
        text: String::from_utf8_lossy(&bytes).into_owned(),
        action: text::first_line(&action, MAX_ACTION_CHARS),
    })
}
