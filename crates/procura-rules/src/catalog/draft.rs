//! Drafted catalogs. An action that is imported from an OpenAPI document starts with `enabled = false`, and
//! has questions that the bank's engineer must answer before it can be switched on.
//!
//! This module works on the raw TOML, so an action that is switched off does not have to be valid yet.

use std::collections::BTreeSet;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{AMOUNT, CURRENCY};
use crate::outcome::{Meaning, likely_meaning};
use crate::source::{MistakeCollector, Mistakes, SourceFile};

/// The placeholder that a drafted catalog has wherever only the bank's engineer can know the answer.
pub const UNANSWERED: &str = "REVIEW";

/// Each key that an imported action must have an answer for, with advice on how to answer.
const QUESTIONS: &[(&str, &str)] = &[
    (
        "scope",
        "Name the scope that grants it, and declare that under [scopes]. A public action has no `scope`",
    ),
    ("changes", "Write \"none\" if it only reads, or else \"reversible\" or \"irreversible\""),
    ("money", "Write { source = \"ARGUMENT\", payee = \"ARGUMENT\" } if it moves money, or \"none\""),
    (
        "ownership",
        "Write { account = \"FIELD\" } or { owner = \"FIELD\" } to filter the reply, \"request\" if the request \
         names what is the customer's, \"bank\" if the bank's API checks, or \"public\"",
    ),
    (
        "idempotency",
        "Write \"key\" if the bank acts once for each {operation.key} in the request, or \"none\"",
    ),
];

/// A top-level setting that a draft may leave unanswered while all its actions are switched off.
struct DraftSetting {
    key: &'static str,
    /// A valid value that is used in the meantime, so that the catalog still loads.
    stand_in: &'static str,
    /// Advice on how to answer.
    fix: &'static str,
}

const SETTINGS: &[DraftSetting] = &[
    DraftSetting {
        key: "currency",
        stand_in: "USD",
        fix: "Write the ISO 4217 code of your payments, such as \"USD\"",
    },
    DraftSetting {
        key: "amount_format",
        stand_in: "minor-units",
        fix: "Write \"minor-units\", \"decimal-string\" or \"number\", as your API has it",
    },
];

/// Guesses from its wording which list of `outcome.states` a bank's status belongs in, for a drafted catalog.
pub fn likely_state(status: &str) -> &'static str {
    match likely_meaning(status) {
        Meaning::Pending => "pending",
        Meaning::Settled => "settled",
        Meaning::Failed => "failed",
        Meaning::Returned => "returned",
    }
}

/// A raw TOML value, with its position in the file.
type TomlNode<'a> = Spanned<DeValue<'a>>;

/// Removes the actions that are switched off and returns how many there were. Fails if an action that is
/// switched on still has an unanswered question.
pub(super) fn remove_disabled_actions(
    source: SourceFile<'_>,
    file: &mut DeTable<'_>,
) -> Result<usize, Mistakes> {
    let mut mistakes = MistakeCollector::of(source);
    // Each holds one entry for each action: its scope, if it has one.
    let mut enabled_scopes = Vec::new();
    let mut disabled_scopes = Vec::new();
    if let Some(actions) = as_table_mut(file.get_mut("actions")) {
        for (name, mut action) in std::mem::take(actions) {
            let scope = node_at(&action, &["scope"]).and_then(text).map(str::to_owned);
            if let Some(action) = as_table_mut(Some(&mut action)) {
                if !is_enabled(action, &mut mistakes) {
                    disabled_scopes.push(scope);
                    continue;
                }
                check_answers(name.get_ref(), name.span().start, action, &mut mistakes);
            }
            enabled_scopes.push(scope);
            actions.insert(name, action);
        }
    }
    // A scope is removed too when all of its actions are switched off.
    let used: BTreeSet<_> = enabled_scopes.iter().flatten().collect();
    if let Some(scopes) = as_table_mut(file.get_mut("scopes")) {
        for unused in disabled_scopes.iter().flatten().filter(|scope| !used.contains(scope)) {
            scopes.remove(unused.as_str());
        }
    }

    for DraftSetting { key, stand_in, fix } in SETTINGS {
        match file.get_mut(*key).filter(|value| is_unanswered(value)) {
            Some(value) if enabled_scopes.is_empty() => {
                *value.get_mut() = DeValue::String((*stand_in).into())
            }
            Some(value) => mistakes.report_at(value.span().start, format!("`{key}` is unanswered"), *fix),
            None => {}
        }
    }
    for lookup in ["profile", "accounts"].into_iter().filter(|_| !enabled_scopes.is_empty()) {
        let route =
            file.get("customer").and_then(|customer| node_at(customer, &[lookup, "request", "route"]));
        let is_drafted = |route: &&TomlNode<'_>| {
            text(route).is_some_and(|route| route.split('/').any(|part| part == UNANSWERED))
        };
        if let Some(route) = route.filter(is_drafted) {
            let fix = "Write the route and the fields of your own API";
            mistakes.report_at(route.span().start, format!("[customer.{lookup}] is unanswered"), fix);
        }
    }
    mistakes.finish().map(|()| disabled_scopes.len())
}

fn is_enabled(action: &mut DeTable<'_>, mistakes: &mut MistakeCollector<'_>) -> bool {
    let Some(switch) = action.remove("enabled") else { return true };
    switch.get_ref().as_bool().unwrap_or_else(|| {
        mistakes.report_at(
            switch.span().start,
            "`enabled` is not a boolean",
            "Write true or false, with no quotes",
        );
        false
    })
}

/// Reports each question that an enabled action leaves unanswered, and removes the keys that only drafts
/// have. `start` is the offset of the action's name in the file.
fn check_answers(name: &str, start: usize, action: &mut DeTable<'_>, mistakes: &mut MistakeCollector<'_>) {
    // Deleting a question from a draft does not answer it.
    let is_imported = action.remove("imported").is_some();
    let is_public = action.get("ownership").and_then(text) == Some("public");
    let mut ask = |offset: usize, what: &str, fix: &str| {
        mistakes.report_at(offset, format!("`{name}` is switched on, but {what} is unanswered"), fix);
    };
    for (key, fix) in QUESTIONS {
        match action.get(*key) {
            Some(answer) if is_unanswered(answer) => ask(answer.span().start, &format!("its `{key}`"), fix),
            None if is_imported && !(is_public && *key == "scope") => {
                ask(start, &format!("its `{key}`"), fix)
            }
            _ => {}
        }
    }
    let pays = action.get("money").is_some_and(|money| money.get_ref().is_table());
    let is_added_by_gateway = |argument: &str| pays && [AMOUNT, CURRENCY].contains(&argument);
    for (argument, schema) in members(action.get("input")) {
        if let Some(open) = node_at(schema, &["ownership"]).filter(|answer| is_unanswered(answer)) {
            let fix = "Write \"account\", { lookup = \"NAME\" }, \"bank\" if the bank's API checks it, or \"none\" if it \
                       is not an identifier. Or remove the argument";
            let fix = if is_added_by_gateway(argument) {
                "Remove this line: `money` adds that argument itself"
            } else {
                fix
            };
            ask(open.span().start, &format!("the `ownership` of `{argument}`"), fix);
        }
    }
    let request = |part: &str| action.get("request").and_then(|request| node_at(request, &[part]));
    for (header, open) in members(request("headers")).filter(|(_, value)| is_unanswered(value)) {
        ask(open.span().start, &format!("the header `{header}`"), "Write its value");
    }
    if let Some(open) = request("body").filter(|body| is_unanswered(body)) {
        ask(open.span().start, "its `body`", "Write the JSON body by hand, or leave the action off");
    }
    if action.get("money").and_then(text) == Some("none") {
        action.remove("money");
    }
}

fn as_table_mut<'n, 'a>(node: Option<&'n mut TomlNode<'a>>) -> Option<&'n mut DeTable<'a>> {
    if let DeValue::Table(table) = node?.get_mut() { Some(table) } else { None }
}

fn members<'n, 'a>(node: Option<&'n TomlNode<'a>>) -> impl Iterator<Item = (&'n str, &'n TomlNode<'a>)> {
    let table = node.and_then(|node| node.get_ref().as_table());
    table.into_iter().flatten().map(|(key, value)| (&**key.get_ref(), value))
}

fn node_at<'n, 'a>(node: &'n TomlNode<'a>, path: &[&str]) -> Option<&'n TomlNode<'a>> {
    path.iter().try_fold(node, |node, key| node.get_ref().as_table()?.get(*key))
}

fn text<'n>(node: &'n TomlNode<'_>) -> Option<&'n str> {
    node.get_ref().as_str()
}

fn is_unanswered(node: &TomlNode<'_>) -> bool {
    text(node).is_some_and(|text| text.eq_ignore_ascii_case(UNANSWERED))
}
