//! The verifier, through its public API, on packages that a released version made.
#![cfg(test)]

mod archive;
mod keys_file;
mod released;
mod tampering;

use std::fs;
use std::path::Path;

use procura_evidence::{BankKeys, PackageFault, PackageFiles};

/// A file that the release of format 1 made.
fn fixture(name: &str) -> Vec<u8> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../procura/tests/formats/1");
    fs::read(folder.join(name)).unwrap()
}

fn fixture_text(name: &str) -> String {
    String::from_utf8(fixture(name)).unwrap()
}

fn package(name: &str) -> PackageFiles {
    PackageFiles::unzip(&fixture(name)).unwrap()
}

fn bank_keys() -> BankKeys {
    BankKeys::parse(&fixture_text("keys.json")).unwrap()
}

/// Asserts that the result is a refusal, which names `part` and has `words` in its reason.
#[track_caller]
fn assert_refused<T>(result: Result<T, PackageFault>, part: &str, words: &str) {
    let Err(fault) = result else { panic!("it was not refused with {part}: {words}") };
    assert_eq!(fault.part, part, "{fault}");
    assert!(fault.problem.contains(words), "{fault}");
}
