//! Tracks what a signed-in CLI spends. Its calls do not pass through the gateway, so the only
//! source is what the CLI itself reports.

use std::time::Instant;

use ropewalk_agent_clis::AgentCli;
use ropewalk_gateway::{BudgetShare, Prices};
use ropewalk_topology::{Cost, Event, Provider, Role, TokenCounts, Usd, text};
use ropewalk_worktrees::ActiveInstant;

use crate::agents::invocation::AgentInvocation;
use crate::agents::usage_file::REPORT_DELAY;
use crate::context::Context;
use crate::error::Error;

/// The least output that a stopped CLI is assumed to have generated for each second that it ran. A
/// CLI shows neither its reasoning nor a reply that is in progress. This is far less than a model
/// generates, because a CLI also spends time waiting for its tools.
const STOPPED_TOKENS_PER_SECOND: u64 = 20;
/// Stands in for the model's name in a message.
const UNNAMED_MODEL: &str = "that the CLI chose";

pub(super) struct ReportedCost<'a> {
    context: &'a Context,
    role: &'a Role,
    prices: Prices,
    /// The part of the budget that is reserved for a CLI which enforces a cap.
    share: Option<BudgetShare<'a>>,
    /// The sum of the costs that the CLI has reported.
    reported_usd: Usd,
    /// Whether the CLI has reported any cost or any tokens.
    has_reported: bool,
    /// Reported cost that is not in the log yet, and when it is due to be recorded.
    unrecorded: Option<(Cost, Instant)>,
    /// The price of the tokens that the CLI has reported since its last cost. This is charged if
    /// the CLI ends without reporting another cost.
    estimate: Option<Cost>,
    /// When the CLI last reported a cost, or else when it was launched.
    reported_at: ActiveInstant,
    /// The model that the CLI last named, or else the agent's model.
    model: String,
    /// A model in `estimate` for which no price is known.
    unpriced_model: Option<String>,
    /// The part of the CLI's total that earlier launches of its session have been charged for.
    pub earlier_tokens: TokenCounts,
}

impl<'a> ReportedCost<'a> {
    /// For a CLI that enforces a cap, this waits while other agents have reserved the whole budget.
    pub async fn open(
        invocation: &AgentInvocation<'a>,
        cli: &dyn AgentCli,
        provider: Provider,
    ) -> Result<Self, Error> {
        let context = invocation.context;
        let prices = context.gateway.prices(provider).await;
        let prices = prices.map_err(|error| Error::fault(&error, error.hint()))?;
        let mut share = None;
        if cli.enforces_cost_cap() {
            let agents = context.journal.read(|run| run.agents_at_once());
            let reserving = context.gateway.reserve_share(agents);
            share = context.stop.run_until_cancelled(reserving).await;
        }
        let model = invocation.agent.model.as_deref().unwrap_or(UNNAMED_MODEL);
        Ok(Self {
            context,
            role: invocation.role,
            prices,
            share,
            reported_usd: Usd::ZERO,
            has_reported: false,
            unrecorded: None,
            estimate: None,
            reported_at: ActiveInstant::now(),
            model: model.to_owned(),
            unpriced_model: None,
            earlier_tokens: TokenCounts::default(),
        })
    }

    /// The most that the CLI may spend, if it enforces a cap.
    pub fn cap(&self) -> Option<Usd> {
        self.share.as_ref().map(|share| share.cap)
    }

    pub fn has_reached_cap(&self) -> bool {
        self.cap().is_some_and(|cap| self.reported_usd >= cap)
    }

    /// Adds a cost that the CLI has reported. It replaces the estimate for the tokens before it.
    pub fn add_reported(&mut self, cost: Cost) {
        let due = Instant::now() + REPORT_DELAY;
        let (unrecorded, _) = self.unrecorded.get_or_insert((Cost::default(), due));
        *unrecorded += cost;
        self.reported_usd += cost.usd;
        self.estimate = None;
        self.unpriced_model = None;
        self.reported_at = ActiveInstant::now();
        self.has_reported = true;
    }

    /// Adds the tokens of one request to the estimate.
    pub fn add_request_tokens(&mut self, model: Option<String>, tokens: TokenCounts) {
        self.add_to_estimate(model, |prices, model| prices.request_cost(model, tokens));
    }

    /// Adds the summed tokens of many requests to the estimate.
    pub fn add_total_tokens(&mut self, model: Option<String>, tokens: TokenCounts) {
        let earlier = self.earlier_tokens;
        let tokens = TokenCounts {
            input: tokens.input.saturating_sub(earlier.input),
            cache_read: tokens.cache_read.saturating_sub(earlier.cache_read),
            cache_write: tokens.cache_write.saturating_sub(earlier.cache_write),
            output: tokens.output.saturating_sub(earlier.output),
            thinking: tokens.thinking.saturating_sub(earlier.thinking),
        };
        self.add_to_estimate(model, |prices, model| prices.total_cost(model, tokens));
    }

    fn add_to_estimate(&mut self, model: Option<String>, price: impl Fn(&Prices, &str) -> Cost) {
        if let Some(model) = model {
            self.model = model;
        }
        let cost = price(&self.prices, &self.model);
        if !cost.exact {
            self.unpriced_model = Some(self.context.redact(&self.model));
        }
        *self.estimate.get_or_insert_default() += Cost {
            exact: false,
            ..cost
        };
        self.has_reported = true;
    }

    /// What would have to be charged, beyond the reported costs, if the CLI ended now. Without a
    /// result, that includes an allowance for output that the CLI has not shown.
    pub fn unreported_cost(&self, has_result: bool) -> Option<Cost> {
        // A result alone is not enough. A CLI may report no usage with a failed turn, however long
        // it has worked.
        if has_result && self.has_reported {
            return self.estimate;
        }
        let counted = self.estimate.unwrap_or_default();
        let by_time = self.reported_at.elapsed().as_secs() * STOPPED_TOKENS_PER_SECOND;
        let hidden = TokenCounts {
            output: by_time.saturating_sub(counted.output_tokens),
            ..TokenCounts::default()
        };
        Some(Cost {
            exact: false,
            ..counted + self.prices.total_cost(&self.model, hidden)
        })
    }

    /// Records the reported cost if it is due. Otherwise returns when it will be due, if ever.
    pub fn record_if_due(&mut self) -> Result<Option<Instant>, Error> {
        if let Some((cost, _)) = self.unrecorded.take_if(|(_, due)| *due <= Instant::now()) {
            self.record(Event::CostReported { cost })?;
        }
        Ok(self.unrecorded.map(|(_, due)| due))
    }

    /// Records all remaining cost once the CLI has ended, and releases its share of the budget.
    pub fn settle(self, has_result: bool) -> Result<(), Error> {
        if let Some(model) = &self.unpriced_model {
            let text = format!(
                "no price is known for the model {}, so a high one is used; give its agent a \
                 `model` that has one",
                text::first_line(model, 100)
            );
            self.record(Event::NoticeGiven { text })?;
        }
        if let Some((cost, _)) = self.unrecorded {
            self.record(Event::CostReported { cost })?;
        }
        if let Some(cost) = self.unreported_cost(has_result) {
            self.record(Event::CostReported { cost })?;
        }
        Ok(())
    }

    fn record(&self, event: Event) -> Result<(), Error> {
        self.context.journal.record(self.role, event)
    }
}
