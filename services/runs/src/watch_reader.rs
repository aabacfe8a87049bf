//! Reads a run's log and its live state from the store, and merges them into [`WatchUpdate`]s.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use ropewalk_actors::{EDITS_REQUEST_LIFETIME, Error};
use ropewalk_store::{
    EditsRequest, LiveContent, LiveKey, LiveUpdate, NotificationTopic, Store, StoreError,
};
use ropewalk_topology::{
    CheckId, Digest, Event, EventRecord, PackageId, RedactedOutput, Role, Run, SessionId, TreeId,
};

use crate::log_reader::{LogReader, is_active};
use crate::package_ids::find_package;
use crate::stored_run::StoredRun;
use crate::watch::{EditsUpdate, EventUpdate, OutputUpdate, WatchOptions, WatchUpdate};

/// How long a reader waits for fresh edits before it settles for those that are stored.
const EDITS_TIMEOUT: Duration = Duration::from_secs(3);
/// A batch of updates ends once it has this many events, so that their texts fit in memory.
const MAX_BATCH_EVENTS: usize = 50;

/// The role that runs an agent or a check and, for a check, its id and its tree.
type LaunchKey = (Role, Option<(CheckId, TreeId)>);

/// An agent or a check that the log shows as running.
struct Launch {
    /// The position of its first event in the log.
    position: u64,
    /// The number of that event in its session.
    seq: u64,
    /// Whether it is an attempt, which can have edits.
    is_attempt: bool,
    /// How much of its output has been given.
    output_end: u64,
}

/// Gives a run's [`WatchUpdate`]s batch by batch, while another process may be driving the run.
pub struct WatchReader {
    store: Store,
    /// The run as it was when the reader began.
    run: Run,
    options: WatchOptions,
    package: Option<PackageId>,
    log: LogReader,
    /// What has been read from the store and not given yet.
    records: VecDeque<EventRecord>,
    live: Vec<LiveUpdate>,
    last_live_key: LiveKey,
    /// The position of the last event that has been taken from `records`.
    position: u64,
    /// The position after which events are new.
    history_end: u64,
    has_caught_up: bool,
    launches: HashMap<LaunchKey, Launch>,
    edits_requested_at: Option<Instant>,
    has_read_live_state: bool,
    has_read_all: bool,
}

impl WatchReader {
    pub(crate) fn new(
        store: Store,
        stored: &StoredRun,
        options: WatchOptions,
    ) -> Result<Self, Error> {
        let StoredRun { run, records, .. } = stored;
        let length = records.len() as u64;
        let live_state = NotificationTopic::Live(run.id().clone());
        Ok(Self {
            package: find_package(run, options.package.as_deref())?,
            log: LogReader::with_topics(store.clone(), run.id().clone(), length, [live_state]),
            history_end: options.after.map_or(length, |after| after.min(length)),
            store,
            run: run.clone(),
            options,
            records: records.clone().into(),
            live: Vec::new(),
            last_live_key: LiveKey::default(),
            position: 0,
            has_caught_up: false,
            launches: HashMap::new(),
            edits_requested_at: None,
            has_read_live_state: false,
            has_read_all: false,
        })
    }

    /// Returns the next updates, or `None` after the last. If nothing happens for about a second,
    /// it returns an empty batch.
    pub async fn next_batch(&mut self) -> Result<Option<Vec<WatchUpdate>>, StoreError> {
        if self.records.is_empty() {
            if self.has_read_all {
                return Ok(None);
            }
            self.read_store().await?;
        }
        let mut updates = Vec::new();
        loop {
            if self.options.follow && !self.has_caught_up && self.position >= self.history_end {
                self.has_caught_up = true;
                updates.push(WatchUpdate::CaughtUp);
            }
            if updates.len() >= MAX_BATCH_EVENTS && !self.records.is_empty() {
                return Ok(Some(updates));
            }
            match self.records.pop_front() {
                Some(record) => self.add_event(record, &mut updates).await?,
                None => break,
            }
        }
        for update in std::mem::take(&mut self.live) {
            updates.extend(self.convert(update));
        }
        Ok(Some(updates))
    }

    /// Reads the live state before the log, so that the event that started each update is known.
    async fn read_store(&mut self) -> Result<(), StoreError> {
        if self.has_read_live_state {
            self.log.wait_for_change().await;
        }
        self.has_read_live_state = true;
        self.request_edits().await?;
        let run = self.run.id();
        self.live = self
            .store
            .live_updates(run, &mut self.last_live_key)
            .await?;
        loop {
            let page = self.log.next_page().await?;
            let is_full = page.is_full();
            self.records.extend(page.records);
            if !is_full {
                self.has_read_all = page.is_last || !self.options.follow;
                return Ok(());
            }
        }
    }

    async fn request_edits(&mut self) -> Result<(), StoreError> {
        let is_recent = |time: Instant| time.elapsed() < EDITS_REQUEST_LIFETIME / 2;
        if self.edits_requested_at.is_some_and(is_recent)
            || !self.launches.values().any(|launch| launch.is_attempt)
        {
            return Ok(());
        }
        self.edits_requested_at = Some(Instant::now());
        let run = self.run.id();
        if !is_active(&self.store, &self.store.entry(run).await?).await? {
            return Ok(());
        }
        let request = EditsRequest {
            package: self.package.clone(),
            is_urgent: !self.options.follow,
        };
        self.store.request_edits(run, &request).await?;
        if request.is_urgent
            && let Ok(waited) =
                tokio::time::timeout(EDITS_TIMEOUT, self.await_answer(&request)).await
        {
            waited?;
        }
        Ok(())
    }

    async fn await_answer(&mut self, request: &EditsRequest) -> Result<(), StoreError> {
        loop {
            let pending = self.store.edits_requests(self.run.id()).await?;
            if !pending.iter().any(|stored| stored.request == *request) {
                return Ok(());
            }
            self.log.wait_for_change().await;
        }
    }

    async fn add_event(
        &mut self,
        record: EventRecord,
        updates: &mut Vec<WatchUpdate>,
    ) -> Result<(), StoreError> {
        self.position += 1;
        let role = record.role();
        if let Event::RunStarted { .. } = record.event {
            // Checks do not outlive their supervisor, but an attempt is recovered.
            self.launches.retain(|(_, check), _| check.is_none());
        }
        if self.package.is_some() && role.package() != self.package.as_ref() {
            return Ok(());
        }
        let ended = self.track_launch(role, &record);
        if self.position <= self.options.after.unwrap_or(0).min(self.history_end) {
            return Ok(());
        }
        let mut artifact = None;
        match (ended, record.event.artifact()) {
            (Some((key, launch)), Some(output)) if self.has_caught_up => {
                let rest = self.rest_of_output(&key, &launch, output).await?;
                updates.extend(rest.map(WatchUpdate::Output));
            }
            (_, Some(digest)) if self.options.full => {
                let bytes = self.store.artifact(digest).await?;
                artifact = Some(String::from_utf8_lossy(&bytes).into_owned());
            }
            _ => {}
        }
        updates.push(WatchUpdate::Event(Box::new(EventUpdate {
            position: self.position,
            record,
            artifact,
        })));
        Ok(())
    }

    /// Notes the start of an agent or a check, or returns the one that the record ends.
    fn track_launch(&mut self, role: Role, record: &EventRecord) -> Option<(LaunchKey, Launch)> {
        let checks = &self.run.plan().checks;
        let started = match &record.event {
            Event::AttemptStarted { .. } | Event::ConsultationStarted { .. } => (role, None),
            // A hidden check's output is shown only to a user who asks for the full log.
            Event::CheckStarted { check, tree }
                if !checks.get(check).is_some_and(|check| check.hidden) =>
            {
                (role, Some((check.clone(), tree.clone())))
            }
            Event::AttemptEnded { .. } | Event::ConsultationEnded { .. } => {
                return self.launches.remove_entry(&(role, None));
            }
            Event::CheckFinished(evidence) => {
                let check = (evidence.check.clone(), evidence.tree.clone());
                return self.launches.remove_entry(&(role, Some(check)));
            }
            _ => return None,
        };
        let launch = Launch {
            position: self.position,
            seq: record.seq,
            is_attempt: matches!(record.event, Event::AttemptStarted { .. }),
            output_end: 0,
        };
        self.launches.insert(started, launch);
        None
    }

    /// Returns the part of an ended launch's stored output that the live state did not deliver.
    async fn rest_of_output(
        &self,
        (role, check): &LaunchKey,
        launch: &Launch,
        output: Digest,
    ) -> Result<Option<OutputUpdate>, StoreError> {
        let stored = self.store.artifact(output).await?;
        let rest = RedactedOutput::unseen_part(&stored, launch.output_end);
        Ok((!rest.is_empty()).then(|| OutputUpdate {
            session: SessionId {
                run: self.run.id().clone(),
                role: role.clone(),
            },
            started_by: launch.position,
            check: check.clone().map(|(check, _)| check),
            end: RedactedOutput::original_len(&stored),
            text: String::from_utf8_lossy(&rest).into_owned(),
            action: None,
        }))
    }

    /// Returns `None` for an update of a launch that has ended, or that is not being watched.
    fn convert(&mut self, LiveUpdate { source, content }: LiveUpdate) -> Option<WatchUpdate> {
        let key = (source.session.role.clone(), source.check);
        let launch = self.launches.get_mut(&key)?;
        if source.next_seq <= launch.seq {
            return None;
        }
        Some(match content {
            LiveContent::Edits(edits) => WatchUpdate::Edits(EditsUpdate {
                session: source.session,
                started_by: launch.position,
                edits,
            }),
            LiveContent::Output(chunk) => {
                let gap = match chunk.start.saturating_sub(launch.output_end) {
                    0 => String::new(),
                    missed => RedactedOutput::gap_line(missed),
                };
                launch.output_end = chunk.end;
                WatchUpdate::Output(OutputUpdate {
                    session: source.session,
                    started_by: launch.position,
                    check: key.1.map(|(check, _)| check),
                    end: chunk.end,
                    text: gap + &chunk.text,
                    action: Some(chunk.action),
                })
            }
        })
    }
}
