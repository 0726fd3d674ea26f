//! `procura log show` and the other subcommands that print records.

use std::io::Write;

use anyhow::{Context, Result};
use procura_rules::operation::RevisionClaims;
use procura_rules::record::{Chain, Event, Record, RecordBody, RecordEntry, RecordKind};
use procura_rules::{CustomerId, text};
use procura_service::wiring::Services;
use serde_json::json;

pub(super) async fn customer(
    services: &Services,
    customer: &CustomerId,
    as_json: bool,
    out: &mut impl Write,
) -> Result<()> {
    for each in services.records.chains_of(customer).await? {
        chain(services, &each, as_json, out).await?;
    }
    Ok(())
}

/// Each identification record of a customer, unsealed, as a line of JSON.
pub(super) async fn identification(
    services: &Services,
    customer: &CustomerId,
    out: &mut impl Write,
) -> Result<()> {
    for chain in services.records.chains_of(customer).await? {
        services
            .records
            .walk(&chain, |record| {
                let identified = match (record.entry()?.map(|entry| entry.event), &chain) {
                    (Some(Event::Identification { operation, proof }), _) => Some((operation, proof)),
                    // An application rests on one proof, which is its record of identification.
                    (Some(Event::Proof { proof, .. }), Chain::Application(id)) => Some((id.clone(), proof)),
                    _ => None,
                };
                if let Some((operation, proof)) = identified {
                    let opened = proof
                        .identification(&services.keys.seal)
                        .context("seal.key is not the key that sealed this record")?;
                    writeln!(out, "{}", json!({ "operation_id": operation, "identification": opened }))?;
                }
                anyhow::Ok(())
            })
            .await?;
    }
    Ok(())
}

/// Prints one chain's records in order, and fails at the first whose hash does not fit the chain.
pub(super) async fn chain(
    services: &Services,
    chain: &Chain,
    as_json: bool,
    out: &mut impl Write,
) -> Result<()> {
    let mut previous = None;
    services
        .records
        .walk(chain, |record| {
            let text = match (&record.body, as_json) {
                (Some(RecordBody { text, .. }), true) => text.clone(),
                (None, true) => json!({ "erased": record.kind }).to_string(),
                (_, false) => line(record, previous)?,
            };
            previous = RecordKind::parse(&record.kind);
            Ok(writeln!(out, "{text}")?)
        })
        .await
}

fn line(record: &Record, previous: Option<RecordKind>) -> Result<String> {
    let Some(entry) = record.entry()? else { return Ok(format!("(erased) - {}", record.kind)) };
    let description =
        procura_evidence::describe_record(&entry, previous, &jiff::tz::TimeZone::UTC).unwrap_or_default();
    let RecordEntry { at, actors, session, event, .. } = entry;
    let agent = actors.agent().map(|agent| &agent.id).or(session.as_ref().map(|session| &session.client));
    let what = match event {
        Event::Call(call) => {
            let action = call.action.as_ref().map_or("(no action)", |action| action.as_str());
            format!("{action}: {}", call.refused.map_or("allowed", |code| code.as_str()))
        }
        Event::Revision { operation, jws, .. } => {
            format!(
                "{operation} offered as: {}",
                RevisionClaims::recorded(&jws).map(|terms| terms.summary).unwrap_or_default()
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
        _ => description,
    };
    let agent = agent.map_or("-", |id| id.as_str());
    // Some of this is an agent's text, and a terminal acts on control characters.
    Ok(text::line(&format!("{at:.0} {agent} {} {what}", record.kind), usize::MAX))
}
