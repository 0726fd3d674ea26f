//! A check of a customer's password, for a gateway that offers Mediated Sign-In.

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use procura_formats::random;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Bank, BankError, keep_newest, lock};

pub(super) const PATH: &str = "/v1/credential-checks";
const PASSWORD: &str = "sandbox-password";
const CODE: &str = "123456";
/// The one customer who has a second step.
const CHALLENGED: &str = "cust-1002";
const MAX_CHALLENGES: usize = 1_000;

pub(super) fn routes() -> Router<Bank> {
    Router::new().route(PATH, post(check)).route(&format!("{PATH}/codes"), post(confirm))
}

fn refused() -> BankError {
    BankError::new(StatusCode::UNAUTHORIZED, "wrong_credentials", "The credentials are not right.")
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Credentials {
    username: String,
    password: String,
}

async fn check(State(bank): State<Bank>, Json(sent): Json<Credentials>) -> Result<Json<Value>, BankError> {
    if bank.state().customer(&sent.username).is_err() || sent.password != PASSWORD {
        return Err(refused());
    }
    if sent.username != CHALLENGED {
        return Ok(Json(json!({ "customer_id": sent.username })));
    }
    let id = random::text::<16>();
    keep_newest(&mut lock(&bank.0.challenges), id.clone(), MAX_CHALLENGES);
    Ok(Json(json!({ "challenge_id": id, "sent_to": "Text to the phone number ending in 02" })))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ChallengeAnswer {
    challenge_id: String,
    code: String,
}

async fn confirm(
    State(bank): State<Bank>,
    Json(sent): Json<ChallengeAnswer>,
) -> Result<Json<Value>, BankError> {
    let mut challenges = lock(&bank.0.challenges);
    let open = challenges.iter().position(|id| *id == sent.challenge_id);
    challenges.remove(open.filter(|_| sent.code == CODE).ok_or_else(refused)?);
    Ok(Json(json!({ "customer_id": CHALLENGED })))
}
