//! The checks that a catalog must pass beyond its syntax. The rest of the crate relies on each of them.

mod customer;
mod outcome;
mod ownership;
mod proofs;
mod strings;
mod write;

use super::action::{Action, RequiredApproval};
use super::argument::{Argument, ArgumentOwnership};
use super::request::RequestTemplate;
use super::{
    AMOUNT, CURRENCY, CURSOR, CatalogFile, GET_OPERATION, IDEMPOTENCY_KEY, INTENT, LIST_MANDATES,
    PROPOSE_MANDATE,
};
use crate::Name;
use crate::source::{Located, MistakeCollector, suggest_name};

/// The slots that tell the bank's API which customer a request is about.
const CUSTOMER_SLOTS: &[&str] = &["customer.id", "owner.id"];
/// The slots that say who is acting, for whom, and under which grant.
const ACTOR_SLOTS: &[&str] = &["customer.id", "agent.id", "grant.id"];
/// The headers that the gateway sets itself, so that a catalog may not.
const OWN_HEADERS: &[&str] = &[
    "authorization",
    "host",
    "content-length",
    "content-type",
    "transfer-encoding",
    "connection",
    "procura-actor",
];

/// Reports every mistake in `file`. `services` and `issuers` are the names that the configuration declares.
pub(super) fn check_catalog(
    file: &CatalogFile,
    services: &[&str],
    issuers: &[&str],
    mistakes: &mut MistakeCollector<'_>,
) {
    let mut reviewer = Reviewer { file, services, mistakes };
    reviewer.check_customer();
    for (name, action) in &file.actions {
        reviewer.check_action(name, action);
    }
    reviewer.check_excluded();
    for scope in file.scopes.keys().filter(|scope| !file.actions.values().any(|a| a.scope() == Some(scope))) {
        mistakes.report(
            scope,
            format!("no action has the scope `{scope}`"),
            "Give it to an action, or remove it",
        );
    }
    proofs::check_catalog(file, issuers, mistakes);
}

/// What the checks of one catalog share. Each `check_` method reports what it finds to `mistakes`. A
/// parameter called `known` lists the slots that have a value at that point.
struct Reviewer<'a, 'b> {
    file: &'a CatalogFile,
    services: &'a [&'a str],
    mistakes: &'a mut MistakeCollector<'b>,
}

fn slots(groups: &[&[&str]]) -> Vec<String> {
    groups.concat().into_iter().map(str::to_owned).collect()
}

/// The name of the slot that stands for an argument.
fn slot(argument: &Name) -> String {
    format!("args.{argument}")
}

impl Reviewer<'_, '_> {
    fn check_excluded(&mut self) {
        for task in &self.file.excluded {
            if let Some(url) = task.url.as_ref().filter(|url| url.scheme() != "https") {
                self.mistakes.report(url, "agents ignore a URL that is not HTTPS", "Use https");
            }
            if let Some(name) = task.action.as_ref().filter(|name| !self.file.actions.contains_key(*name)) {
                let fix = suggest_name(
                    name.as_str(),
                    self.file.actions.keys().map(|name| name.as_str()),
                    "Remove it",
                );
                self.mistakes.report(name, format!("there is no action `{name}`"), fix);
            }
        }
    }

    fn check_names_customer(&mut self, request: &RequestTemplate) {
        if !CUSTOMER_SLOTS.iter().any(|slot| request.uses(slot)) {
            let fix = "Put {customer.id} or {owner.id} in its route or query";
            self.mistakes.report(&request.route, "this request does not say which customer it is about", fix);
        }
    }

    fn check_action(&mut self, name: &Located<Name>, action: &Action) {
        if [GET_OPERATION, PROPOSE_MANDATE, LIST_MANDATES].contains(&name.as_str()) {
            self.mistakes.report(
                name,
                format!("`{name}` is the gateway's own action"),
                "Choose another name",
            );
        }
        if let Some(scope) = action.scope.as_ref().filter(|scope| !self.file.scopes.contains_key(*scope)) {
            let known = self.file.scopes.keys().map(|scope| scope.as_str());
            let fix = suggest_name(scope.as_str(), known, "Declare it under [scopes]");
            self.mistakes.report(scope, format!("the scope `{scope}` is not declared"), fix);
        }
        for (argument_name, argument) in &action.input {
            self.check_argument(action, argument_name, argument);
        }
        self.check_ownership(name, action);
        self.check_action_strings(action);
        self.check_idempotency(action);
        if action.daily_limit.is_some()
            && (!action.writes() || action.approval() == RequiredApproval::Customer)
        {
            self.mistakes.report(
                name,
                "`daily_limit` is for a write that the customer does not sign",
                "Remove it",
            );
        }

        let mut known: Vec<String> = action.input.keys().map(|name| slot(name)).collect();
        if action.money.is_some() {
            known.extend([AMOUNT, CURRENCY].map(|name| format!("args.{name}")));
        }
        if action.scope().is_some() {
            known.extend(slots(&[ACTOR_SLOTS]));
        }
        if action.writes() {
            self.check_write(name, action, known);
        } else {
            self.check_read(name, action, known);
        }
    }

    fn check_argument(&mut self, action: &Action, name: &Located<Name>, argument: &Argument) {
        let is_reserved = [CURSOR, IDEMPOTENCY_KEY].contains(&name.as_str())
            || action.money.is_some() && [AMOUNT, CURRENCY, INTENT].contains(&name.as_str());
        if is_reserved {
            return self.mistakes.report(
                name,
                format!("the gateway adds `{name}` itself"),
                "Remove it from `input`",
            );
        }
        if action.request.has_in_path(&slot(name)) && !argument.is_always_present() {
            self.mistakes.report(
                name,
                format!("`{name}` is optional, but the route needs it"),
                "Remove `optional`",
            );
        }
        if argument.upload().is_some() && (!action.writes() || action.approval() != RequiredApproval::None) {
            let fix = "Take files only in a write with `approval = \"none\"`";
            self.mistakes.report(name, "a file is not kept, so it cannot wait for an approval", fix);
        }
        match &argument.ownership {
            None if argument.is_closed() || action.scope().is_none() => {}
            None => self.mistakes.report(
                name,
                format!("the argument `{name}` says nothing on ownership"),
                "Add `ownership` to it: \"account\", { lookup = \"NAME\" }, \"bank\" if the bank's API checks it, \
                 or \"none\" if it is not an identifier",
            ),
            Some(ArgumentOwnership::Account | ArgumentOwnership::Lookup(_)) if action.scope().is_none() => {
                self.mistakes.report(name, "a public action has no customer to own this", "Give the action a scope");
            }
            Some(ArgumentOwnership::Account | ArgumentOwnership::Lookup(_)) if !matches!(argument.keyword("type"), Some("string" | "integer")) => {
                self.mistakes.report(name, "only one identifier can be checked here", "Use `type = \"string\"`");
            }
            Some(ArgumentOwnership::Lookup(lookup)) if !self.file.lookups.contains_key(lookup.as_str()) => {
                let known = self.file.lookups.keys().map(|name| name.as_str());
                let fix = suggest_name(lookup.as_str(), known, &format!("Declare [lookups.{lookup}]"));
                self.mistakes.report(name, format!("there is no look-up `{lookup}`"), fix);
            }
            Some(_) => {}
        }
    }

    fn check_read(&mut self, name: &Located<Name>, action: &Action, mut known: Vec<String>) {
        let as_write = action.money.is_some() || action.quote.is_some() || action.outcome.is_some();
        if as_write || action.summary.is_some() || action.approval() != RequiredApproval::None {
            let fix = "Remove its `money`, `quote`, `outcome`, `summary` and `approval`, or set `changes`";
            self.mistakes.report(name, format!("`{name}` is a read, but is described as a write"), fix);
        }
        known.push("cursor".to_owned());
        known.extend(action.scope().map(|_| "owner.id".to_owned()));
        self.check_request(&action.request, &known);
    }

    fn check_request(&mut self, request: &RequestTemplate, known: &[String]) {
        let service = request.service_name();
        if !self.services.contains(&service) {
            let fix = suggest_name(
                service,
                self.services.iter().copied(),
                &format!("Add [services.{service}] there"),
            );
            self.mistakes.report(
                &request.route,
                format!("the configuration has no service `{service}`"),
                fix,
            );
        }
        self.check_slots(&request.route, request.route.path.slots(), known);
        for tree in request.trees() {
            self.check_slots(tree, tree.slots().into_iter(), known);
        }
        for (name, value) in &request.headers {
            let is_token =
                !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b));
            if !is_token || OWN_HEADERS.contains(&name.to_ascii_lowercase().as_str()) {
                self.mistakes.report(
                    name,
                    format!("the catalog cannot set the header `{name}`"),
                    "Remove it",
                );
            } else if value.slots().iter().any(|slot| slot.starts_with("args.")) {
                self.mistakes.report(
                    name,
                    "an agent's argument cannot go in a header",
                    "Put it in the query or body",
                );
            }
        }
        if request.is_get() && request.body.is_some() {
            self.mistakes.report(&request.route, "a GET has no body", "Use `query`, or another method");
        }
        if request.next_page.is_some() != request.uses("cursor") {
            let fix = "Give the request both `next_page = \"FIELD\"` and a {cursor}, or neither";
            self.mistakes.report(&request.route, "paging is only half described", fix);
        }
    }

    fn check_slots<'s, T>(&mut self, at: &Located<T>, used: impl Iterator<Item = &'s str>, known: &[String]) {
        for slot in used.filter(|slot| !known.iter().any(|known| known == slot)) {
            let fix = suggest_name(slot, known.iter().map(String::as_str), "Remove it");
            self.mistakes.report(at, format!("{{{slot}}} has no value here"), fix);
        }
    }
}
