//! Asks the planner which packages a revision's feedback is for.

use ropewalk_topology::{Event, Role, Run};

use super::{Answer, ReadOnlyAgent};
use crate::context::Context;
use crate::error::{Abort, Error};

/// Records the packages that get the feedback. If the planner gives no valid answer, every package
/// is offered the feedback.
pub(crate) async fn route_feedback(context: &Context) -> Result<(), Abort> {
    let run = context.journal.read(Run::clone);
    let (agent, feedback) = run
        .plan()
        .planner()
        .zip(run.unaddressed_feedback())
        .ok_or_else(|| Error::bug("there is no feedback for a planner to route"))?;
    let planner = ReadOnlyAgent {
        context,
        role: Role::Planner,
        agent,
        commit: run.starting_point().commit.clone(),
    };
    let parse = |answer: &str| {
        let packages = run.parse_routing(answer);
        Ok(packages.map_or_else(Answer::Rejected, Answer::Accepted))
    };
    let packages = match planner
        .consult(&run.routing_prompt(feedback), parse)
        .await?
    {
        Answer::Accepted(packages) => packages,
        Answer::Rejected(reason) => {
            let text = format!(
                "the planner chose no package ({reason}), so every package is offered the feedback"
            );
            planner.record(Event::NoticeGiven { text })?;
            run.passed()
        }
    };
    Ok(planner.record(Event::FeedbackRouted { packages })?)
}
