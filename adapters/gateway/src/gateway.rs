//! The gateway of one run, which holds what all of the run's sessions share.

use std::path::PathBuf;
use std::sync::Arc;

use hyper::StatusCode;
use reqwest::Url;
use ropewalk_mcp::McpClient;
use ropewalk_types::{Budget, Provider};

use crate::access::ProviderAccess;
use crate::budget_limiter::{BudgetLimiter, BudgetShare};
use crate::environment::McpHeaders;
use crate::error::OpenError;
use crate::prices::{PriceTables, Prices};
use crate::provider_error::ProviderHalt;
use crate::session::{GatewaySession, Recorder};
use crate::upstream::{HttpClients, Upstream};

/// Relays and meters the model calls of one run, under one budget. Clones share their state.
#[derive(Clone)]
pub struct Gateway {
    limiter: Arc<BudgetLimiter>,
    clients: Arc<HttpClients>,
    price_tables: Arc<PriceTables>,
}

impl Gateway {
    /// Creates a gateway without reading any file. Certificates and prices are loaded for the first
    /// session that needs them.
    ///
    /// `price_table` is a file of genai-prices data, which takes precedence over the bundled table.
    pub fn new(budget: Budget, price_table: Option<PathBuf>) -> Self {
        Self {
            limiter: Arc::new(BudgetLimiter::new(budget)),
            clients: Arc::default(),
            price_tables: Arc::new(PriceTables::new(price_table)),
        }
    }

    /// Opens a session for one launch of an agent. Its calls are traced under the current span.
    pub async fn open(
        &self,
        access: ProviderAccess,
        recorder: Arc<dyn Recorder>,
    ) -> Result<GatewaySession, OpenError> {
        let refusal_status = StatusCode::from_u16(access.refusal_status)
            .map_err(|_| OpenError::RefusalStatus(access.refusal_status))?;
        let upstream = Upstream::new(&access, &self.clients).await?;
        let base_url = Some(upstream.base_url());
        let prices = match access.price {
            Some(price) => Prices::fixed(price),
            None => self.price_tables.prices(access.provider, base_url).await?,
        };
        let limiter = self.limiter.clone();
        Ok(GatewaySession::new(
            limiter,
            upstream,
            prices,
            recorder,
            refusal_status,
        ))
    }

    /// Connects to an MCP server over HTTP, with the same certificates and proxy as for a provider.
    /// The error is a message for the user.
    pub async fn connect_to_mcp_server(
        &self,
        url: &str,
        headers: McpHeaders,
    ) -> Result<McpClient, String> {
        let parsed = url.parse::<Url>().map_err(|error| error.to_string())?;
        let client = self.clients.client_for(&parsed).await;
        let client = client.map_err(|error| error.to_string())?;
        let connected = McpClient::over_http(client, url, headers.values).await;
        connected.map_err(|error| error.to_string())
    }

    /// Returns the provider's list prices, for tokens that did not pass through the gateway.
    pub async fn prices(&self, provider: Provider) -> Result<Prices, OpenError> {
        self.price_tables.prices(provider, None).await
    }

    /// Reserves a part of the budget for an agent that does not use the gateway, and that is one of
    /// `agents` which may run at once. This waits while the whole budget is reserved.
    pub async fn reserve_share(&self, agents: u32) -> BudgetShare<'_> {
        self.limiter.reserve_share(agents).await
    }

    /// Tells the gateway that the run's limit or spending has changed.
    ///
    /// The gateway never adds to the spending by itself. It reports the cost of each call to a
    /// [`Recorder`], and learns the new total from this method.
    pub fn set_budget(&self, budget: Budget) {
        self.limiter.set_budget(budget);
    }

    /// Returns the provider's failure that ends the run, if there is one. After such a failure the
    /// gateway refuses every call.
    pub fn halt(&self) -> Option<ProviderHalt> {
        self.limiter.halt()
    }

    /// Waits until [`Self::halt`] has a value.
    pub async fn halted(&self) {
        self.limiter.halted().await;
    }
}
