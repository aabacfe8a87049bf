//! The route that forges send their webhooks to. Its callers have a signature, and no token.

use axum::extract::{Path, Request, State};
use axum::http::StatusCode;
use ropewalk_intake::webhooks::{self, MAX_WEBHOOK_BYTES, ReceiveError, WebhookError};
use ropewalk_store::Store;

use crate::http::{Problem, read_body};

/// Takes a forge's signed webhook, and has the repository that it is about polled at once.
#[utoipa::path(post, path = "/v1/webhooks/{tenant}", security(()),
    params(("tenant" = String, Path, description = "The tenant that watches the repository")),
    responses(
        (status = 202, description = "The repository will be polled"),
        (status = "4XX", description = "It is forged, repeated or too large", body = Problem),
    ),
)]
pub async fn receive_webhook(
    State(store): State<Store>,
    Path(tenant): Path<String>,
    request: Request,
) -> Result<StatusCode, Problem> {
    let (parts, body) = request.into_parts();
    let too_large = || problem(WebhookError::TooLarge.into());
    let body = read_body(body, MAX_WEBHOOK_BYTES, too_large).await?;
    let received = webhooks::receive(&store, &tenant, &parts.headers, &body).await;
    received.map(|()| StatusCode::ACCEPTED).map_err(problem)
}

fn problem(error: ReceiveError) -> Problem {
    let (status, hint) = match &error {
        ReceiveError::Invalid(WebhookError::TooLarge) => (413, "the next poll finds the change"),
        ReceiveError::Invalid(WebhookError::BadSignature) => (
            401,
            "use the secret in the variable that the tenant's `intake.webhook_secret_env` names",
        ),
        ReceiveError::Invalid(WebhookError::BadBody(_)) => (400, "check the webhook's settings"),
        ReceiveError::Repeated => (409, "there is no need to send it again"),
        // The cause may describe the database, and the caller may be anyone.
        ReceiveError::Store(_) => {
            return Problem::new(503, "the store does not answer", "send it again");
        }
    };
    Problem::new(status, error, hint)
}
