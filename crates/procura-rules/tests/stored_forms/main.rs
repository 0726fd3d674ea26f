//! Pins the bytes of what is stored and signed: record bodies, a revision's claims, and operations.
//!
//! Each line of the files beside this one is JSON that the gateway wrote, with its long signatures and sealed values
//! replaced by "opaque". A line must be read, and then written again exactly as it was. So renaming or reordering a field
//! of any type inside fails here, before it can change a bank's data. When a field or a variant is added, add a line
//! that has it. Change a line only together with the stored format's number.

use procura_rules::operation::{ApprovedBy, Operation, RevisionClaims};
use procura_rules::record::{RecordBody, RecordClass, RecordEntry, RecordKind};
use serde_json::{Value, json};

const RECORDS: &str = include_str!("records.jsonl");
const REVISION_CLAIMS: &str = include_str!("revision_claims.jsonl");
const OPERATIONS: &str = include_str!("operations.jsonl");

#[test]
fn the_body_of_every_kind_of_record_keeps_its_bytes() {
    let mut kinds = Vec::new();
    for line in RECORDS.lines() {
        let entry: RecordEntry = serde_json::from_str(line).expect(line);
        assert_eq!(RecordBody::of(&entry).unwrap().text, line);
        kinds.push(entry.event.kind());
    }
    let classes = [
        RecordClass::Read,
        RecordClass::Call,
        RecordClass::Operation,
        RecordClass::Identity,
        RecordClass::Authority,
        RecordClass::Erasure,
    ];
    for kind in classes.into_iter().flat_map(RecordKind::of_class) {
        assert!(kinds.contains(&kind), "records.jsonl has no record of the kind {}", kind.as_str());
    }
}

#[test]
fn the_claims_of_a_revision_keep_their_bytes() {
    assert!(!REVISION_CLAIMS.is_empty());
    for line in REVISION_CLAIMS.lines() {
        let claims: RevisionClaims = serde_json::from_str(line).expect(line);
        assert_eq!(serde_json::to_string(&claims).unwrap(), line);
    }
}

#[test]
fn an_operation_keeps_its_bytes_whatever_approved_it() {
    let mut approvals = Vec::new();
    for line in OPERATIONS.lines() {
        let operation: Operation = serde_json::from_str(line).expect(line);
        assert_eq!(serde_json::to_string(&operation).unwrap(), line);
        approvals.push(operation.approved_by());
    }
    for approval in [ApprovedBy::Customer, ApprovedBy::Mandate, ApprovedBy::AgentsWord, ApprovedBy::Grant] {
        assert!(approvals.contains(&approval), "operations.jsonl has none that went on {approval:?}");
    }
}

#[test]
fn a_stored_operation_that_contradicts_itself_is_not_read() {
    let mut stored = OPERATIONS.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let under_mandate = stored.find(|operation| operation["under"].is_object()).unwrap();
    let read = |operation: &Value| serde_json::from_str::<Operation>(&operation.to_string());
    assert!(read(&under_mandate).is_ok());
    for (member, value) in [("approval", json!("none")), ("moved_to", json!(2))] {
        let mut changed = under_mandate.clone();
        changed[member] = value;
        assert!(read(&changed).is_err(), "{member}");
    }
}
