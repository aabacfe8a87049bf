//! The evaluator: the actor that decides a run's verdict.
//!
//! It is independent of the workers. It has no journal and no worktree, so it cannot read what a
//! worker has said. It sees only its input, the result's diff and the stored test reports.

use ractor::{Actor, ActorProcessingErr, ActorRef};
use ropewalk_topology::{Evaluation, EvaluationInput, Verified};
use tokio::sync::oneshot;
use tracing::{Instrument, Span};

pub(crate) use self::reader::EvidenceReader;
use crate::actor::ChildExit;
use crate::error::Abort;

/// What the evaluator can be told.
pub(crate) enum Message {
    /// From the lead, once the merge gate has closed: evaluate the run, reply, and stop.
    Evaluate {
        input: EvaluationInput,
        reply: oneshot::Sender<EvaluatorReply>,
    },
}

pub(crate) struct EvaluatorReply {
    pub evaluation: Evaluation,
    /// The proof that is needed to publish a branch. `None` unless the verdict is `verified`.
    pub verified: Option<Verified>,
}

pub(crate) struct Evaluator {
    pub reader: EvidenceReader,
    pub span: Span,
}

impl Actor for Evaluator {
    type Msg = Message;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Message>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    async fn handle(
        &self,
        myself: ActorRef<Message>,
        message: Message,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        let Message::Evaluate { input, reply } = message;
        let evaluate = self.evaluate(input, reply).instrument(self.span.clone());
        ChildExit::from(evaluate.await).end(&myself)
    }
}

impl Evaluator {
    async fn evaluate(
        &self,
        input: EvaluationInput,
        reply: oneshot::Sender<EvaluatorReply>,
    ) -> Result<(), Abort> {
        let observations = self.reader.observe(&input).await?;
        let (evaluation, verified) = input.evaluate(&observations);
        tracing::debug!(verdict = %evaluation.verdict, "evaluated");
        let answer = EvaluatorReply {
            evaluation,
            verified,
        };
        reply.send(answer).map_err(|_| Abort::Stopped)
    }
}

/// This is a separate module so that the evaluator cannot reach the repository or the store.
mod reader {
    use ropewalk_git::Repository;
    use ropewalk_store::Store;
    use ropewalk_topology::{EvaluationInput, EvaluatorObservations};

    use crate::error::Error;

    /// Reads the few things outside the log that the evaluator may see.
    pub(crate) struct EvidenceReader {
        repository: Repository,
        store: Store,
    }

    impl EvidenceReader {
        pub fn new(repository: Repository, store: Store) -> Self {
            Self { repository, store }
        }

        pub(super) async fn observe(
            &self,
            input: &EvaluationInput,
        ) -> Result<EvaluatorObservations, Error> {
            let mut observations = EvaluatorObservations::default();
            for digest in input.test_reports() {
                let json = self.store.artifact(digest).await?;
                let report = serde_json::from_slice(&json).map_err(Error::unexpected)?;
                observations.test_reports.insert(digest, report);
            }
            if let Some(result) = input.result() {
                let repository = self.repository.clone();
                let base = input.base().commit.clone();
                let result = result.commit.clone();
                let needs_size = input.plan().risk_class.is_some();
                let compare = move || {
                    let size = needs_size.then(|| repository.change_size(&base, &result));
                    Ok::<_, Error>((repository.changes(&base, &result)?, size.transpose()?))
                };
                (observations.changes, observations.size) =
                    tokio::task::spawn_blocking(compare).await??;
            }
            Ok(observations)
        }
    }
}
