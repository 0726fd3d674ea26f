//! Times of applications and conversations, which have no target. The sandbox's own bank and assistant answer.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use procura_sandbox::agent::{GatewayReply, SandboxAgent};
use procura_sandbox::browser::Browser;
use procura_sandbox::wallet::NEWCOMERS_DETAILS;
use serde_json::{Value, json};

use crate::deployment::{Deployment, DeploymentKind, SharedSetup, StoreKind};
use crate::long_chain::consent;
use crate::targets::Verdict;
use crate::timings::time;

const DATABASE_DELAY: Duration = Duration::from_millis(2);
/// One conversation takes 500 requests, and a day 2,000 signed-out conversations. This leaves room for what is timed.
const LONG_CONVERSATION: u32 = 480;
const FULL_INBOX: u32 = 1900;
const STARTS_AT_ONCE: u32 = 20;

/// `records` scales the long conversation and the inbox down, for a run that only checks the benchmark.
pub(crate) async fn measure(setup: &SharedSetup, store: StoreKind, records: u32) -> Result<Vec<Verdict>> {
    let deployment = Deployment::open(DeploymentKind::Presets(store), setup).await?;
    deployment.set_delay(DATABASE_DELAY);
    let mut figures = applications(&deployment, store).await?;
    figures.extend(conversations(&deployment, store, records / 100).await?);
    Ok(figures)
}

async fn applications(deployment: &Deployment, store: StoreKind) -> Result<Vec<Verdict>> {
    let agent = SandboxAgent::public(&deployment.sandbox, "")?;
    let start = async |run: usize| {
        let product = if run < 2 { "everyday-checking" } else { "savings" };
        let asked = agent.mcp("apply_for_account", &json!({ "product": product })).await?;
        ensure!(asked.error() == "proof_required", "no application was started: {}", asked.body);
        Ok(asked.at("/proof/url").to_owned())
    };
    let browser = Browser::new(&deployment.sandbox, "")?;
    // The bank refuses a holder's second application, which takes the gateway as long. One holder can send three a day.
    let finish = async |run| {
        let holder = if run % 2 == 0 { "newcomer-1" } else { "newcomer-2" };
        let terms = browser.fill_in_application(&start(run).await?, holder, &NEWCOMERS_DETAILS).await?;
        let outcome = browser.press(&terms, "Sign and apply").await?;
        ensure!(outcome.status == 200, "an application was not sent: {}", outcome.text());
        Ok(())
    };
    Ok(vec![
        time(&format!("starting an application on {store}"), async |run| start(run).await.map(drop)).await?,
        time(&format!("an application on {store}, from the call to the bank's answer"), finish).await?,
    ])
}

async fn conversations(deployment: &Deployment, store: StoreKind, most: u32) -> Result<Vec<Verdict>> {
    let sandbox = &deployment.sandbox;
    let stranger = SandboxAgent::public(sandbox, "")?;
    let mut agent = SandboxAgent::register(sandbox, "Budget Agent").await?;
    consent(&mut agent, &Browser::new(sandbox, "cust-1001")?).await?;
    let mut staff = Browser::new(sandbox, "support")?;
    staff.origins = [sandbox.back_office_url.clone(), sandbox.bank_url.clone()];
    staff.open(&sandbox.back_office_url).await?;

    let ask = async |_| {
        let reply = send(&stranger, json!({ "text": "What are your hours?" })).await?;
        ensure!(reply.at("/events/1/message/role") == "company", "nobody answered: {}", reply.body);
        Ok(())
    };
    let mut figures = vec![time(&format!("a question with the assistant's reply on {store}"), ask).await?];

    let first = send(&agent, json!({ "text": "Hello", "wait_seconds": 0 })).await?;
    let id = first.at("/conversation_id");
    let mut form =
        staff.open(&format!("{}/conversation?id={id}", sandbox.back_office_url)).await?.form("Send")?;
    staff.submit(form.set("text", "How can I help?")).await?;
    let say = async |_| {
        send(&agent, json!({ "conversation_id": id, "text": "word ".repeat(300), "wait_seconds": 0 }))
            .await
            .map(drop)
    };
    figures.push(time(&format!("a message in a new conversation on {store}"), say).await?);
    let length = most.min(LONG_CONVERSATION);
    for _ in 0..length {
        say(0).await?;
    }
    figures.push(time(&format!("a message after {length} others on {store}"), say).await?);

    let batches = most.min(FULL_INBOX) / STARTS_AT_ONCE;
    for _ in 0..batches {
        let wait_for_person =
            || send(&stranger, json!({ "text": "Hello", "person": "request", "wait_seconds": 0 }));
        try_join_all((0..STARTS_AT_ONCE).map(|_| wait_for_person())).await?;
    }
    for (what, path) in [
        (format!("the staff's inbox of {}", batches * STARTS_AT_ONCE), "/conversations".to_owned()),
        ("the staff's page of the long conversation".to_owned(), format!("/conversation?id={id}")),
    ] {
        let open = async |_| {
            let page = staff.http.get(format!("{}{path}", sandbox.back_office_url)).send().await?;
            page.error_for_status()?.bytes().await.map(drop).context("the page broke off")
        };
        figures.push(time(&format!("{what} on {store}"), open).await?);
    }
    Ok(figures)
}

async fn send(agent: &SandboxAgent, message: Value) -> Result<GatewayReply> {
    let reply = agent.mcp("message_bank", &message).await?;
    ensure!(!reply.at("/conversation_id").is_empty(), "a message was refused: {}", reply.body);
    Ok(reply)
}
