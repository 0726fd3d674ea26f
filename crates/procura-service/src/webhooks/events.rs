//! Which records cause a webhook. A webhook's fields are picked one by one, so that the rest of a record is never sent.

use procura_formats::Digest;
use procura_rules::operation::{OperationState, RevisionClaims};
use procura_rules::record::{Actors, Event, RecordEntry};
use serde_json::{Value, json};

use crate::agents::describe_agent;

/// The body of the webhook for a record, or `None` if records of that kind have none.
pub(crate) fn announce(entry: &RecordEntry) -> Option<Value> {
    let (kind, mut data) = match &entry.event {
        Event::Outcome { operation, state } if matches!(entry.actors, Actors::Applicant(_)) => {
            let receipt = if let OperationState::Performed(receipt) = state { Some(receipt) } else { None };
            let reference = receipt.map(|receipt| &receipt.reference);
            let settlement = receipt.map(|receipt| receipt.settlement);
            (
                "application.updated",
                json!({ "operation_id": operation, "status": state.status(), "reference": reference, "settlement": settlement }),
            )
        }
        Event::Consent { grant, .. } | Event::MediatedSignIn { grant, .. } => {
            ("agent.connected", json!({ "scopes": grant.scopes, "by_password": grant.by_password() }))
        }
        Event::Widened { terms, .. } => {
            let accounts: Vec<_> = terms.accounts.keys().collect();
            let signed = terms.concerns_money();
            (
                "agent.widened",
                json!({ "scopes": terms.scope_names(), "accounts": accounts, "signed": signed }),
            )
        }
        Event::Narrowed { terms, .. } => {
            ("agent.narrowed", json!({ "scopes": terms.scopes, "accounts": terms.accounts }))
        }
        Event::Reported { dispute, operation } => {
            ("payment.reported", json!({ "dispute_id": dispute, "operation_id": operation }))
        }
        Event::Disconnect { .. } => ("agent.disconnected", json!({})),
        Event::KeyAdded(_) => ("passkey.added", json!({})),
        Event::KeysRemoved { keeps_others: true, .. } => ("passkey.removed", json!({})),
        Event::AppKeyAdded(key) => ("app_key.added", json!({ "key_id": key.id() })),
        Event::AppKeyRemoved { key_id } => ("app_key.removed", json!({ "key_id": key_id })),
        Event::Revision { operation, jws, waits: true } => {
            let summary = RevisionClaims::recorded(jws).map(|terms| terms.summary);
            (
                "approval.waiting",
                json!({ "operation_id": operation, "revision": Digest::of(jws), "summary": summary }),
            )
        }
        Event::MandateEnded { mandate, why } => {
            ("mandate.ended", json!({ "mandate_id": mandate, "why": why }))
        }
        // A mandate's result is its own id. Nothing went to the bank's API.
        Event::Outcome { operation, state: OperationState::Performed(receipt) }
            if receipt.result.get("mandate_id") == Some(&json!(operation)) =>
        {
            ("mandate.signed", json!({ "mandate_id": operation }))
        }
        Event::Outcome { operation, state: OperationState::Performed(receipt) } => {
            // A payment that is later returned must not read as a second payment.
            let is_first = receipt.updates == 0;
            (
                if is_first { "operation.performed" } else { "operation.updated" },
                json!({ "operation_id": operation, "reference": receipt.reference, "bank_status": receipt.bank_status, "settlement": receipt.settlement }),
            )
        }
        Event::Outcome { operation, state: OperationState::Failed(reason) } => {
            ("operation.failed", json!({ "operation_id": operation, "reason": reason.code }))
        }
        Event::Outcome { operation, state: OperationState::Unknown } => {
            ("operation.unknown", json!({ "operation_id": operation }))
        }
        Event::Overcharged { operation, signed, taken, is_unreadable } => (
            "operation.overcharged",
            json!({ "operation_id": operation, "signed": signed.decimal(), "taken": taken.decimal(), "currency": signed.currency(), "unreadable": is_unreadable }),
        ),
        _ => return None,
    };
    let members = data.as_object_mut()?;
    members.insert("customer_id".to_owned(), json!(entry.actors.customer()));
    if let Actors::Grant { id, agent, standing, .. } = &entry.actors {
        members.insert("grant_id".to_owned(), json!(id));
        members.insert("agent".to_owned(), describe_agent(agent, standing));
    }
    Some(json!({ "type": kind, "timestamp": entry.at, "data": data }))
}
