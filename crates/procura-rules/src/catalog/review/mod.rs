//! What a catalog must get right beyond its syntax. The rest of the crate relies on each of these.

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

const CUSTOMER: &[&str] = &["customer.id", "owner.id"];
const ACTORS: &[&str] = &["customer.id", "agent.id", "grant.id"];
/// The gateway sets these itself.
const OWN_HEADERS: &[&str] = &[
    "authorization",
    "host",
    "content-length",
    "content-type",
    "transfer-encoding",
    "connection",
    "procura-actor",
];

pub(super) fn catalog(
    file: &CatalogFile,
    services: &[&str],
    issuers: &[&str],
    review: &mut MistakeCollector<'_>,
) {
    let mut reviewer = Reviewer { file, services, review };
    reviewer.customer();
    for (name, action) in &file.actions {
        reviewer.action(name, action);
    }
    reviewer.excluded();
    for scope in file.scopes.keys().filter(|scope| !file.actions.values().any(|a| a.scope() == Some(scope))) {
        review.report(
            scope,
            format!("no action has the scope `{scope}`"),
            "Give it to an action, or remove it",
        );
    }
    proofs::catalog(file, issuers, review);
}

struct Reviewer<'a, 'b> {
    file: &'a CatalogFile,
    services: &'a [&'a str],
    review: &'a mut MistakeCollector<'b>,
}

fn slots(groups: &[&[&str]]) -> Vec<String> {
    groups.concat().into_iter().map(str::to_owned).collect()
}

fn slot(argument: &Name) -> String {
    format!("args.{argument}")
}

impl Reviewer<'_, '_> {
    fn excluded(&mut self) {
        for task in &self.file.excluded {
            if let Some(url) = task.url.as_ref().filter(|url| url.scheme() != "https") {
                self.review.report(url, "agents ignore a URL that is not HTTPS", "Use https");
            }
            if let Some(name) = task.action.as_ref().filter(|name| !self.file.actions.contains_key(*name)) {
                let fix = suggest_name(
                    name.as_str(),
                    self.file.actions.keys().map(|name| name.as_str()),
                    "Remove it",
                );
                self.review.report(name, format!("there is no action `{name}`"), fix);
            }
        }
    }

    fn names_customer(&mut self, request: &RequestTemplate) {
        if !CUSTOMER.iter().any(|slot| request.uses(slot)) {
            let fix = "Put {customer.id} or {owner.id} in its route or query";
            self.review.report(&request.route, "this request does not say which customer it is about", fix);
        }
    }

    fn action(&mut self, name: &Located<Name>, action: &Action) {
        if [GET_OPERATION, PROPOSE_MANDATE, LIST_MANDATES].contains(&name.as_str()) {
            self.review.report(name, format!("`{name}` is the gateway's own action"), "Choose another name");
        }
        if let Some(scope) = action.scope.as_ref().filter(|scope| !self.file.scopes.contains_key(*scope)) {
            let known = self.file.scopes.keys().map(|scope| scope.as_str());
            let fix = suggest_name(scope.as_str(), known, "Declare it under [scopes]");
            self.review.report(scope, format!("the scope `{scope}` is not declared"), fix);
        }
        for (argument_name, argument) in &action.input {
            self.argument(action, argument_name, argument);
        }
        self.ownership(name, action);
        self.action_strings(action);
        self.idempotency(action);
        if action.daily_limit.is_some()
            && (!action.writes() || action.approval() == RequiredApproval::Customer)
        {
            self.review.report(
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
            known.extend(slots(&[ACTORS]));
        }
        if action.writes() {
            self.write(name, action, known);
        } else {
            self.read(name, action, known);
        }
    }

    fn argument(&mut self, action: &Action, name: &Located<Name>, argument: &Argument) {
        let is_reserved = [CURSOR, IDEMPOTENCY_KEY].contains(&name.as_str())
            || action.money.is_some() && [AMOUNT, CURRENCY, INTENT].contains(&name.as_str());
        if is_reserved {
            return self.review.report(
                name,
                format!("the gateway adds `{name}` itself"),
                "Remove it from `input`",
            );
        }
        if action.request.has_in_path(&slot(name)) && !argument.is_always_present() {
            self.review.report(
                name,
                format!("`{name}` is optional, but the route needs it"),
                "Remove `optional`",
            );
        }
        if argument.upload().is_some() && (!action.writes() || action.approval() != RequiredApproval::None) {
            let fix = "Take files only in a write with `approval = \"none\"`";
            self.review.report(name, "a file is not kept, so it cannot wait for an approval", fix);
        }
        match &argument.ownership {
            None if argument.is_closed() || action.scope().is_none() => {}
            None => self.review.report(
                name,
                format!("the argument `{name}` says nothing on ownership"),
                "Add `ownership` to it: \"account\", { lookup = \"NAME\" }, \"bank\" if the bank's API checks it, \
                 or \"none\" if it is not an identifier",
            ),
            Some(ArgumentOwnership::Account | ArgumentOwnership::Lookup(_)) if action.scope().is_none() => {
                self.review.report(name, "a public action has no customer to own this", "Give the action a scope");
            }
            Some(ArgumentOwnership::Account | ArgumentOwnership::Lookup(_)) if !matches!(argument.keyword("type"), Some("string" | "integer")) => {
                self.review.report(name, "only one identifier can be checked here", "Use `type = \"string\"`");
            }
            Some(ArgumentOwnership::Lookup(lookup)) if !self.file.lookups.contains_key(lookup.as_str()) => {
                let known = self.file.lookups.keys().map(|name| name.as_str());
                let fix = suggest_name(lookup.as_str(), known, &format!("Declare [lookups.{lookup}]"));
                self.review.report(name, format!("there is no look-up `{lookup}`"), fix);
            }
            Some(_) => {}
        }
    }

    fn read(&mut self, name: &Located<Name>, action: &Action, mut known: Vec<String>) {
        let as_write = action.money.is_some() || action.quote.is_some() || action.outcome.is_some();
        if as_write || action.summary.is_some() || action.approval() != RequiredApproval::None {
            let fix = "Remove its `money`, `quote`, `outcome`, `summary` and `approval`, or set `changes`";
            self.review.report(name, format!("`{name}` is a read, but is described as a write"), fix);
        }
        known.push("cursor".to_owned());
        known.extend(action.scope().map(|_| "owner.id".to_owned()));
        self.request(&action.request, &known);
    }

    fn request(&mut self, request: &RequestTemplate, known: &[String]) {
        let service = request.service_name();
        if !self.services.contains(&service) {
            let fix = suggest_name(
                service,
                self.services.iter().copied(),
                &format!("Add [services.{service}] there"),
            );
            self.review.report(&request.route, format!("the configuration has no service `{service}`"), fix);
        }
        self.slots(&request.route, request.route.path.slots(), known);
        for tree in request.trees() {
            self.slots(tree, tree.slots().into_iter(), known);
        }
        for (name, value) in &request.headers {
            let is_token =
                !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b));
            if !is_token || OWN_HEADERS.contains(&name.to_ascii_lowercase().as_str()) {
                self.review.report(name, format!("the catalog cannot set the header `{name}`"), "Remove it");
            } else if value.slots().iter().any(|slot| slot.starts_with("args.")) {
                self.review.report(
                    name,
                    "an agent's argument cannot go in a header",
                    "Put it in the query or body",
                );
            }
        }
        if request.is_get() && request.body.is_some() {
            self.review.report(&request.route, "a GET has no body", "Use `query`, or another method");
        }
        if request.next_page.is_some() != request.uses("cursor") {
            let fix = "Give the request both `next_page = \"FIELD\"` and a {cursor}, or neither";
            self.review.report(&request.route, "paging is only half described", fix);
        }
    }

    fn slots<'s, T>(&mut self, at: &Located<T>, used: impl Iterator<Item = &'s str>, known: &[String]) {
        for slot in used.filter(|slot| !known.iter().any(|known| known == slot)) {
            let fix = suggest_name(slot, known.iter().map(String::as_str), "Remove it");
            self.review.report(at, format!("{{{slot}}} has no value here"), fix);
        }
    }
}
