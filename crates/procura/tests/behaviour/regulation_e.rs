//! `procura reg-e`, on the manual's own example.

use std::fs;

use serde_json::Value;
use tempfile::TempDir;

use crate::process::{procura, run};

fn example() -> &'static str {
    let manual = include_str!("../../../../docs/reference/regulation-e.md");
    manual.split_once("```json\n").unwrap().1.split_once("```").unwrap().0
}

fn reg_e(facts: impl AsRef<[u8]>, flags: &[&str]) -> (bool, String) {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("facts.json"), facts).unwrap();
    run(procura(dir.path(), &[&["reg-e", "facts.json"], flags].concat()))
}

#[test]
fn json_gives_both_readings_and_the_deadlines_however_the_file_was_saved() {
    for facts in [example().to_owned(), format!("\u{FEFF}{}", example().replace('\n', "\r\n"))] {
        let (succeeded, said) = reg_e(facts, &["--json"]);
        assert!(succeeded, "{said}");
        let analysis: Value = serde_json::from_str(&said).unwrap();
        assert_eq!(analysis["if_unauthorized"]["consumer_liability"], "500.00");
        assert_eq!(analysis["if_authority_exceeded"]["consumer_liability"], "700.00");
        assert_eq!(analysis["deadlines"]["investigation"]["date"], "2027-03-19");
        assert!(analysis["caveat"].as_str().unwrap().contains("not legal advice"));
    }
}

#[test]
fn text_gives_the_same_in_sentences() {
    let (succeeded, said) = reg_e(example(), &[]);
    for expected in
        ["bears $500.00, and the bank $200.00", "comment 2(m)-2", "Fri 19 Mar 2027", "not legal advice"]
    {
        assert!(succeeded && said.contains(expected), "{expected}: {said}");
    }
}

#[test]
fn a_bad_file_is_refused_by_name_and_cause() {
    for (facts, cause) in [
        (example().replace("learned", "learnt").into_bytes(), "`learnt`"),
        (
            example().replace("\"holidays\"", "\"notified\": \"2027-03-02\", \"holidays\"").into_bytes(),
            "duplicate",
        ),
        (example().repeat(2).into_bytes(), "not JSON"),
        (b"{}".to_vec(), "missing field `access_device`"),
        (Vec::new(), "not JSON"),
        (b"\xFF\xFE{\0".to_vec(), "UTF-8"),
        (vec![b' '; 5 << 20], "too large"),
    ] {
        let (succeeded, said) = reg_e(facts, &["--json"]);
        assert!(!succeeded && said.starts_with("facts.json: ") && said.contains(cause), "{cause}: {said}");
    }
}
