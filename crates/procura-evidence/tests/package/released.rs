//! The packages of format 1 still verify, and come to the findings that they came to then.

use std::num::NonZeroU32;

use procura_evidence::{Finding, verify};
use serde_json::{Value, json};

use crate::{bank_keys, fixture, package};

fn findings(name: &str) -> Vec<Finding> {
    let verified = verify(&package(name), &bank_keys()).unwrap();
    verified.judgements.iter().map(|judgement| judgement.finding).collect()
}

#[test]
fn a_whole_grant_has_the_findings_that_its_release_noted() {
    let facts: Value = serde_json::from_slice(&fixture("facts.json")).unwrap();
    let names: Vec<_> = findings("grant.zip").iter().map(|finding| format!("{finding:?}")).collect();
    assert_eq!(json!(names), facts["findings"]);
}

#[test]
fn a_dispute_has_a_finding_for_its_one_payment() {
    assert_eq!(findings("dispute.zip"), [Finding::Signed]);
}

#[test]
fn an_approval_that_the_agent_relayed_is_told_from_a_signed_one() {
    assert_eq!(findings("personal.zip"), [Finding::AgentsWord, Finding::Signed, Finding::InsideMandate]);
}

#[test]
fn erased_records_are_listed_as_missing() {
    let verified = verify(&package("erased.zip"), &bank_keys()).unwrap();
    assert!(verified.judgements.is_empty());
    let missing = verified.summary.missing;
    assert!(missing.iter().any(|line| line.contains("the bank says it erased")), "{missing:?}");
}

#[test]
fn a_report_of_an_earlier_edition_is_said_to_be_unchecked() {
    let verified = verify(&package("dispute.zip"), &bank_keys()).unwrap();
    assert_eq!(verified.bank, "Sandbox Bank");
    assert_eq!(verified.unchecked_edition, Some(NonZeroU32::MIN));
    assert!(verified.lines().iter().any(|line| line.contains("NOT checked")));
}
