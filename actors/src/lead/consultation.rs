//! A consultation: the actor through which the lead asks the planner, the manager or the judge.
//!
//! Each consultation asks one read-only agent, records its answer in the log, and stops.

use std::sync::Arc;

use ractor::{Actor, ActorProcessingErr, ActorRef};
use ropewalk_topology::{Evaluation, EvaluationInput};
use tracing::{Instrument, debug_span};

use crate::actor::ChildExit;
use crate::context::Context;
use crate::read_only_agents::{route_feedback, run_judge, run_manager, run_planner};

/// What a consultation can be told. Every message comes from the lead, while no worker is running.
pub(super) enum Message {
    /// Ask the planner to draft the plan's packages from its goal.
    DraftPlan,
    /// Ask the planner which packages get a revision's feedback.
    RouteFeedback,
    /// Ask the manager which work to do next.
    ChooseNextWork,
    /// Ask the judge about a result that has passed all other gates.
    JudgeResult {
        input: Box<EvaluationInput>,
        evaluation: Evaluation,
    },
}

pub(super) struct Consultation;

impl Actor for Consultation {
    type Msg = Message;
    type State = Arc<Context>;
    type Arguments = Arc<Context>;

    async fn pre_start(
        &self,
        _: ActorRef<Message>,
        context: Arc<Context>,
    ) -> Result<Arc<Context>, ActorProcessingErr> {
        Ok(context)
    }

    async fn handle(
        &self,
        myself: ActorRef<Message>,
        message: Message,
        context: &mut Arc<Context>,
    ) -> Result<(), ActorProcessingErr> {
        let result = match message {
            Message::DraftPlan => {
                let span = debug_span!(parent: &context.span, "planner");
                run_planner(context).instrument(span).await
            }
            Message::RouteFeedback => {
                let span = debug_span!(parent: &context.span, "planner");
                route_feedback(context).instrument(span).await
            }
            Message::ChooseNextWork => {
                let span = debug_span!(parent: &context.span, "manager");
                run_manager(context).instrument(span).await
            }
            Message::JudgeResult { input, evaluation } => {
                let span = debug_span!(parent: &context.span, "judge");
                let judge = run_judge(context, &input, &evaluation);
                judge.instrument(span).await
            }
        };
        ChildExit::from(result).end(&myself)
    }
}
