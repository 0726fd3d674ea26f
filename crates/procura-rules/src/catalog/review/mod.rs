//! The checks that a catalog must pass beyond its syntax. The rest of the crate relies on each of them.

mod applicant;
mod customer;
mod outcome;
mod ownership;
mod proofs;
mod request;
mod reshape;
mod strings;
mod write;

pub use self::request::OWN_HEADERS;
use super::action::{Action, RequiredApproval};
use super::argument::{Argument, ArgumentOwnership};
use super::request::RequestTemplate;
use super::{
    AMOUNT, CURRENCY, CURSOR, CatalogContext, CatalogFile, GET_OPERATION, IDEMPOTENCY_KEY, INTENT,
    LIST_MANDATES, PROPOSE_MANDATE,
};
use crate::Name;
use crate::source::{Located, MistakeCollector, suggest_name};

/// The slots that tell the bank's API which customer a request is about.
const CUSTOMER_SLOTS: &[&str] = &["customer.id", "owner.id"];
/// The slots that say who is acting, for whom, and under which grant.
const ACTOR_SLOTS: &[&str] = &["customer.id", "agent.id", "grant.id"];

/// Reports every mistake in `file`.
pub(super) fn check_catalog(
    file: &CatalogFile,
    context: CatalogContext<'_>,
    mistakes: &mut MistakeCollector<'_>,
) {
    let mut reviewer = Reviewer { file, context, mistakes };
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
    proofs::check_catalog(file, context.issuers, mistakes);
}

/// What the checks of one catalog share. Each `check_` method reports what it finds to `mistakes`. A
/// parameter called `known` lists the slots that have a value at that point.
struct Reviewer<'a, 'b> {
    file: &'a CatalogFile,
    context: CatalogContext<'a>,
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

    /// Whether a request goes with the customer's own token.
    fn has_customer_token(&self, request: &RequestTemplate) -> bool {
        self.context.customer_services.contains(&request.service_name())
    }

    /// Whether a request tells the bank's API which customer it is about, by a slot or by their token.
    fn names_customer(&self, request: &RequestTemplate) -> bool {
        self.has_customer_token(request) || CUSTOMER_SLOTS.iter().any(|slot| request.uses(slot))
    }

    fn check_names_customer(&mut self, request: &RequestTemplate) {
        if !self.names_customer(request) {
            let fix = "Put {customer.id} or {owner.id} in its route or query, or give its service a `customer_token`";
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
            // A scope with a like name may be one that customers granted for something else.
            let fix = format!(
                "Declare it under [scopes]. {}",
                suggest_name(scope.as_str(), known, "Each needs a `description`")
            );
            self.mistakes.report(scope, format!("the scope `{scope}` is not declared"), fix);
        }
        for (argument_name, argument) in &action.input {
            self.check_argument(action, argument_name, argument);
        }
        if action.applicant.is_none() {
            self.check_ownership(name, action);
        }
        self.check_action_strings(action);
        self.check_arguments_in_headers(action);
        self.check_action_reshapes(action);
        self.check_idempotency(action);
        if action.daily_limit.is_some()
            && action.applicant.is_none()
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
        if let Some(form) = &action.applicant {
            self.check_application(name, action, form, known);
        } else if action.writes() {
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

    fn check_slots<'s, T>(&mut self, at: &Located<T>, used: impl Iterator<Item = &'s str>, known: &[String]) {
        for slot in used.filter(|slot| !known.iter().any(|known| known == slot)) {
            let fix = suggest_name(slot, known.iter().map(String::as_str), "Remove it");
            self.mistakes.report(at, format!("{{{slot}}} has no value here"), fix);
        }
    }
}
