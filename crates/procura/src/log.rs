//! `procura log`: reading the records.

use std::io::Write;

use anyhow::{Context, Result, bail};
use procura_formats::jose::Jws;
use procura_formats::seal::SealKey;
use procura_rules::record::{Chain, Entry, Event, Head, Record};
use procura_rules::{CustomerId, text};
use procura_store::Store;
use serde_json::{Value, json};

const PAGE: u32 = 1000;
const MAX_GRANTS: u32 = 10_000;

/// Every record of a customer: of their keys, then of each grant.
pub(crate) async fn show(store: &Store, customer: &str, as_json: bool, out: &mut impl Write) -> Result<()> {
    let mut length = 0;
    for chain in chains(store, customer).await? {
        length += print(store, &chain, as_json, out).await?;
    }
    if length == 0 {
        bail!("there is no record of the customer {customer}");
    }
    Ok(())
}

/// Each identification record of a customer, unsealed, as a line of JSON.
pub(crate) async fn identification(
    store: &Store,
    seal: &SealKey,
    customer: &str,
    out: &mut impl Write,
) -> Result<()> {
    for chain in chains(store, customer).await? {
        walk(store, &chain, |record| {
            if let Event::Identification { operation, proof } = record.entry()?.event {
                let opened =
                    proof.identification(seal).context("seal.key is not the key that sealed this record")?;
                writeln!(out, "{}", json!({ "operation_id": operation, "identification": opened }))?;
            }
            Ok(())
        })
        .await?;
    }
    Ok(())
}

async fn chains(store: &Store, customer: &str) -> Result<Vec<Chain>> {
    let customer = CustomerId::parse(customer).context("that is not a customer's id")?;
    let mut grants = store.read().await?.open_grants(&customer).await?;
    grants.extend(store.read().await?.ended_grants(&customer, MAX_GRANTS).await?);
    grants.sort_by_key(|grant| grant.connected_at);
    Ok([Chain::Customer(customer)]
        .into_iter()
        .chain(grants.into_iter().map(|grant| Chain::Grant(grant.id)))
        .collect())
}

pub(crate) async fn print(store: &Store, chain: &Chain, as_json: bool, out: &mut impl Write) -> Result<i64> {
    walk(store, chain, |record| {
        Ok(writeln!(out, "{}", if as_json { record.body.clone() } else { line(record)? })?)
    })
    .await
}

/// Visits a chain's records, checking it on the way. Returns its length.
async fn walk(store: &Store, chain: &Chain, mut visit: impl FnMut(&Record) -> Result<()>) -> Result<i64> {
    let (end, mut head) = (store.read().await?.head(chain).await?, Head::EMPTY);
    while head.length < end.length {
        let records = store.read().await?.records(chain, head.length, PAGE).await?;
        if records.is_empty() {
            bail!("record {} of {chain} is missing", head.length + 1);
        }
        for record in &records {
            head = head
                .follow(chain, record)
                .with_context(|| format!("record {} of {chain} is not sound", head.length + 1))?;
            visit(record)?;
        }
    }
    Ok(head.length)
}

fn line(record: &Record) -> Result<String> {
    let Entry { at, actors, session, event, .. } = record.entry()?;
    let agent = actors.agent().map(|agent| &agent.id).or(session.as_ref().map(|session| &session.client));
    let what = match event {
        Event::Call(call) => {
            let action = call.action.as_ref().map_or("(no action)", |action| action.as_str());
            format!("{action}: {}", call.refused.map_or("allowed", |code| code.as_str()))
        }
        Event::Revision { operation, jws, .. } => {
            let offer: Value = Jws::parse(&jws)?.unverified_claims()?;
            format!(
                "{operation} offered as: {}",
                offer.get("summary").and_then(Value::as_str).unwrap_or_default()
            )
        }
        Event::Approval { operation, .. } => format!("{operation} signed with the customer's passkey"),
        Event::AppApproval { operation, signature, .. } => {
            format!("{operation} signed in the bank's app, with key {}", signature.key_id)
        }
        Event::AppKeyAdded(key) => format!("{}, vouched for by the bank's back end", key.id()),
        Event::AppKeyRemoved { key_id } => key_id.to_string(),
        Event::RelayedApproval(approval) => {
            format!("{} approved, on the agent's word", approval.operation_id)
        }
        Event::Proof { proof, .. } => format!("{} met", proof.requirement),
        Event::ProofRefused { fault } => fault.code().to_owned(),
        Event::Outcome { operation, state } => format!("{operation} {}", state.status().as_str()),
        Event::Consent { grant, .. } | Event::MediatedSignIn { grant, .. } => grant.scopes.to_string(),
        Event::Feedback { task, description } => format!("{task:?}: {description:?}"),
        _ => String::new(),
    };
    let agent = agent.map_or("-", |id| id.as_str());
    // Some of this is an agent's text, and a terminal acts on control characters.
    Ok(text::line(&format!("{at:.0} {agent} {} {what}", record.kind), usize::MAX))
}
