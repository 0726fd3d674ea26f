//! Checks on the catalog's credentials and identity proofs.

use procura_formats::credential::Format;

use crate::catalog::CatalogFile;
use crate::catalog::action::{Action, RequiredApproval};
use crate::catalog::requirement::ProofRule;
use crate::source::{MistakeCollector, suggest_name};

pub(super) fn check_catalog(file: &CatalogFile, issuers: &[&str], mistakes: &mut MistakeCollector<'_>) {
    for kind in file.credentials.values() {
        if kind.types.is_empty() || kind.format == Format::Mdoc && kind.types.len() > 1 {
            mistakes.report(
                &kind.types,
                "a wallet cannot be asked for this",
                "List one type or more; for an mdoc, exactly one",
            );
        } else if kind.format == Format::Mdoc && kind.under.is_none() {
            mistakes.report(
                &kind.types,
                "an mdoc keeps its claims in a namespace",
                "Add `under`, such as \"org.iso.18013.5.1\"",
            );
        }
        if kind.birth_date.is_empty() {
            mistakes.report(
                &kind.birth_date,
                "a name alone does not tell one person from another",
                "Name the claim",
            );
        }
    }
    for requirement in file.proofs.values() {
        let listed = &requirement.credentials;
        if listed.is_empty() {
            mistakes.report(
                listed,
                "nothing could meet this requirement",
                "List one or more of [credentials]",
            );
        }
        for name in listed.iter().filter(|name| !file.credentials.contains_key(name.as_str())) {
            let fix = suggest_name(
                name.as_str(),
                file.credentials.keys().map(|name| name.as_str()),
                &format!("Declare [credentials.{name}]"),
            );
            mistakes.report(listed, format!("there is no credential `{name}`"), fix);
        }
    }
    let of_kinds = file.credentials.values().map(|kind| &kind.issuers);
    let named =
        of_kinds.chain(file.proofs.values().map(|requirement| &requirement.issuers)).flatten().flatten();
    for name in named.filter(|name| !issuers.contains(&name.as_str())) {
        let fix =
            suggest_name(name.as_str(), issuers.iter().copied(), &format!("Add [issuers.{name}] there"));
        mistakes.report(name, format!("the configuration has no issuer `{name}`"), fix);
    }
    check_issuer_choice(file, issuers, mistakes);
    for action in file.actions.values() {
        if let Some(proof) = &action.proof {
            check_proof_rule(file, action, proof, mistakes);
        }
    }
}

/// Reports a kind of credential that several issuers could issue, unless the catalog lists which of them may.
/// An issuer that is trusted for its own customers' cards must not be able to issue driving licences (SD-JWT
/// VC, "Issuer Authorization").
fn check_issuer_choice(file: &CatalogFile, issuers: &[&str], mistakes: &mut MistakeCollector<'_>) {
    for (name, kind) in file.credentials.iter().filter(|(_, kind)| kind.issuers.is_none()) {
        let mut taking =
            file.proofs.values().filter(|requirement| requirement.credentials.contains(name.get()));
        let choice = taking.find_map(|requirement| {
            let allowed: Vec<&str> = match &requirement.issuers {
                Some(listed) => listed.iter().map(|issuer| issuer.as_str()).collect(),
                None => issuers.to_vec(),
            };
            (allowed.len() > 1).then_some(allowed)
        });
        if let Some(allowed) = choice {
            mistakes.report(
                &kind.types,
                format!("any of {} issuers could issue `{name}`", allowed.len()),
                format!(
                    "Add `issuers = [\"{}\"]` to [credentials.{name}], and keep in it only those that issue this kind",
                    allowed.join("\", \"")
                ),
            );
        }
    }
}

fn check_proof_rule(
    file: &CatalogFile,
    action: &Action,
    rule: &ProofRule,
    mistakes: &mut MistakeCollector<'_>,
) {
    let name = &rule.name;
    let profile = &file.customer.profile;
    if !file.proofs.contains_key(name) {
        let fix = suggest_name(
            name.as_str(),
            file.proofs.keys().map(|name| name.as_str()),
            &format!("Declare [proofs.{name}]"),
        );
        mistakes.report(name, format!("there is no proof `{name}`"), fix);
    }
    if !action.writes() || action.approval() == RequiredApproval::None {
        mistakes.report(
            name,
            "a proof belongs to an operation that waits for the customer",
            "Ask for one only in a write that has an approval",
        );
    }
    let identifying = [&profile.given_name, &profile.family_name, &profile.birth_date];
    if action.applicant.is_none() && identifying.iter().any(|field| field.is_none()) {
        let fix = "Give [customer.profile] `given_name`, `family_name` and `birth_date`";
        mistakes.report(name, "a stranger's credential could not be told from the customer's", fix);
    }
    match &rule.above {
        Some(above) if action.money.is_none() => {
            mistakes.report(above, "this action has no amount", "Remove `above`")
        }
        Some(above) if rule.threshold(file.currency).is_none() => mistakes.report(
            above,
            "this is not an amount above zero",
            "Write it like \"1000.00\", or remove it to ask always",
        ),
        _ => {}
    }
}
