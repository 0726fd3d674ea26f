//! Printing records.

use std::io::Write;

use anyhow::{Context, Result, bail};
use procura_gateway::Office;
use procura_rules::operation::Claims;
use procura_rules::record::{Body, Chain, Entry, Event, Head, Kind, Record};
use procura_rules::{CustomerId, text};
use serde_json::json;

const PAGE: u32 = 1000;

pub(super) async fn customer(
    office: &Office,
    customer: &CustomerId,
    as_json: bool,
    out: &mut impl Write,
) -> Result<()> {
    for each in office.chains_of(customer).await? {
        chain(office, &each, as_json, out).await?;
    }
    Ok(())
}

/// Each identification record of a customer, unsealed, as a line of JSON.
pub(super) async fn identification(
    office: &Office,
    customer: &CustomerId,
    out: &mut impl Write,
) -> Result<()> {
    for chain in office.chains_of(customer).await? {
        walk(office, &chain, |record| {
            if let Some(Event::Identification { operation, proof }) = record.entry()?.map(|entry| entry.event)
            {
                let opened = proof
                    .identification(office.seal())
                    .context("seal.key is not the key that sealed this record")?;
                writeln!(out, "{}", json!({ "operation_id": operation, "identification": opened }))?;
            }
            Ok(())
        })
        .await?;
    }
    Ok(())
}

pub(super) async fn chain(office: &Office, chain: &Chain, as_json: bool, out: &mut impl Write) -> Result<()> {
    let mut previous = None;
    walk(office, chain, |record| {
        let text = match (&record.body, as_json) {
            (Some(Body { text, .. }), true) => text.clone(),
            (None, true) => json!({ "erased": record.kind }).to_string(),
            (_, false) => line(record, previous)?,
        };
        previous = Kind::parse(&record.kind);
        Ok(writeln!(out, "{text}")?)
    })
    .await
}

/// Visits a chain's records, checking it on the way.
async fn walk(office: &Office, chain: &Chain, mut visit: impl FnMut(&Record) -> Result<()>) -> Result<()> {
    let (store, name) = (office.store(), chain.to_string());
    let (end, mut head) = (store.read().await?.head(chain).await?, Head::EMPTY);
    while head.length < end.length {
        let records = store.read().await?.records(chain, head.length, PAGE).await?;
        if records.is_empty() {
            bail!("record {} of {chain} is missing", head.length + 1);
        }
        for record in &records {
            head = head
                .follow(&name, record)
                .with_context(|| format!("record {} of {chain} is not sound", head.length + 1))?;
            visit(record)?;
        }
    }
    Ok(())
}

fn line(record: &Record, previous: Option<Kind>) -> Result<String> {
    let Some(entry) = record.entry()? else { return Ok(format!("(erased) - {}", record.kind)) };
    let told = procura_evidence::tell(&entry, previous).unwrap_or_default();
    let Entry { at, actors, session, event, .. } = entry;
    let agent = actors.agent().map(|agent| &agent.id).or(session.as_ref().map(|session| &session.client));
    let what = match event {
        Event::Call(call) => {
            let action = call.action.as_ref().map_or("(no action)", |action| action.as_str());
            format!("{action}: {}", call.refused.map_or("allowed", |code| code.as_str()))
        }
        Event::Revision { operation, jws, .. } => {
            format!(
                "{operation} offered as: {}",
                Claims::recorded(&jws).map(|terms| terms.summary).unwrap_or_default()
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
        _ => told,
    };
    let agent = agent.map_or("-", |id| id.as_str());
    // Some of this is an agent's text, and a terminal acts on control characters.
    Ok(text::line(&format!("{at:.0} {agent} {} {what}", record.kind), usize::MAX))
}
