//! What a catalog must get right beyond its syntax. The rest of the crate relies on each of these.

mod customer;
mod proofs;

use super::action::{Action, Approval, Idempotency, Ownership};
use super::argument::{Argument, Owned};
use super::field::Style;
use super::request::Request;
use super::{
    AMOUNT, CURRENCY, CURSOR, FEE, File, GET_OPERATION, IDEMPOTENCY_KEY, INTENT, LIST_MANDATES,
    PROPOSE_MANDATE,
};
use crate::Name;
use crate::source::{At, Review, choose};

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

pub(super) fn catalog(file: &File, services: &[&str], issuers: &[&str], review: &mut Review<'_>) {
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
    file: &'a File,
    services: &'a [&'a str],
    review: &'a mut Review<'b>,
}

fn slots(groups: &[&[&str]]) -> Vec<String> {
    groups.concat().into_iter().map(str::to_owned).collect()
}

fn is_fee_like(term: &Name) -> bool {
    ["fee", "charge", "cost", "commission"].iter().any(|word| term.as_str().contains(word))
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
                let fix =
                    choose(name.as_str(), self.file.actions.keys().map(|name| name.as_str()), "Remove it");
                self.review.report(name, format!("there is no action `{name}`"), fix);
            }
        }
    }

    fn names_customer(&mut self, request: &Request) {
        if !CUSTOMER.iter().any(|slot| request.uses(slot)) {
            let fix = "Put {customer.id} or {owner.id} in its route or query";
            self.review.report(&request.route, "this request does not say which customer it is about", fix);
        }
    }

    fn action(&mut self, name: &At<Name>, action: &Action) {
        if [GET_OPERATION, PROPOSE_MANDATE, LIST_MANDATES].contains(&name.as_str()) {
            self.review.report(name, format!("`{name}` is the gateway's own action"), "Choose another name");
        }
        if let Some(scope) = action.scope.as_ref().filter(|scope| !self.file.scopes.contains_key(*scope)) {
            let known = self.file.scopes.keys().map(|scope| scope.as_str());
            let fix = choose(scope.as_str(), known, "Declare it under [scopes]");
            self.review.report(scope, format!("the scope `{scope}` is not declared"), fix);
        }
        for (argument_name, argument) in &action.input {
            self.argument(action, argument_name, argument);
        }
        self.ownership(name, action);
        self.idempotency(action);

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

    fn idempotency(&mut self, action: &Action) {
        let Some(answer) = &action.idempotency else { return };
        let (problem, fix) = match (answer.get(), action.request.uses("operation.key")) {
            (Idempotency::Key, false) => (
                "the request carries no idempotency key",
                "Put {operation.key} in a write's headers or body, or answer \"none\"",
            ),
            (Idempotency::None, true) => (
                "the request carries an idempotency key",
                "Answer \"key\" if the bank acts once for each key, or take {operation.key} out",
            ),
            _ => return,
        };
        self.review.report(answer, problem, fix);
    }

    fn argument(&mut self, action: &Action, name: &At<Name>, argument: &Argument) {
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
        if argument.upload().is_some() && (!action.writes() || action.approval() != Approval::None) {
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
            Some(Owned::Account | Owned::Lookup(_)) if action.scope().is_none() => {
                self.review.report(name, "a public action has no customer to own this", "Give the action a scope");
            }
            Some(Owned::Account | Owned::Lookup(_)) if !matches!(argument.keyword("type"), Some("string" | "integer")) => {
                self.review.report(name, "only one identifier can be checked here", "Use `type = \"string\"`");
            }
            Some(Owned::Lookup(lookup)) if !self.file.lookups.contains_key(lookup.as_str()) => {
                let known = self.file.lookups.keys().map(|name| name.as_str());
                let fix = choose(lookup.as_str(), known, &format!("Declare [lookups.{lookup}]"));
                self.review.report(name, format!("there is no look-up `{lookup}`"), fix);
            }
            Some(_) => {}
        }
    }

    fn ownership(&mut self, name: &At<Name>, action: &Action) {
        let Some(ownership) = &action.ownership else {
            return self.review.report(
                name,
                format!("the action `{name}` says nothing on ownership"),
                "Add `ownership` to it: { account = \"data[].account_id\" } or { owner = \"FIELD\" } to filter the \
                 reply, \"request\" if the request names what is the customer's, \"bank\" if the bank's API checks, \
                 or \"public\"",
            );
        };
        let names_owned_thing = action.input.iter().any(|(name, argument)| {
            matches!(argument.ownership, Some(Owned::Account | Owned::Lookup(_) | Owned::Bank))
                && argument.is_always_present()
                && action.request.uses(&slot(name))
        });
        let names_customer = CUSTOMER.iter().any(|slot| action.request.uses(slot));
        let (problem, fix) = match ownership.get() {
            Ownership::Public if action.writes() => {
                ("a write cannot be public", "Give it a scope, and use \"request\"")
            }
            Ownership::Public if names_customer || names_owned_thing && action.scope().is_some() => (
                "this request is about the customer, so its reply is not public",
                "Say how the reply is kept to what is theirs",
            ),
            Ownership::Public => return,
            _ if action.scope().is_none() => ("only a public action may go without a scope", "Add `scope`"),
            Ownership::Request if !names_owned_thing && !names_customer => (
                "this request names nothing that is the customer's",
                "Use {customer.id}, or a required argument whose ownership is checked",
            ),
            Ownership::Request if !names_owned_thing && !action.writes() && action.response.has_list() => (
                "this list could show accounts that the customer did not share",
                "Filter it with { account = \"data[].account_id\" }, or { owner = … } if its rows have no account",
            ),
            Ownership::Account(_) | Ownership::Owner(_) if action.writes() => {
                ("filtering the reply of a write comes too late", "Check its arguments, and use \"request\"")
            }
            Ownership::Account(field) | Ownership::Owner(field)
                if field.lists() > 1 || field.ends_in_list() || field.picks_a_row() =>
            {
                ("this field does not name one value in each row", "Write it like \"data[].account_id\"")
            }
            Ownership::Account(field) | Ownership::Owner(field)
                if !action.response.is_within_rows_of(field) =>
            {
                (
                    "`response` shows something outside the rows that this filters",
                    "Name only fields inside those rows",
                )
            }
            _ => return,
        };
        self.review.report(ownership, problem, fix);
    }

    fn read(&mut self, name: &At<Name>, action: &Action, mut known: Vec<String>) {
        let as_write = action.money.is_some() || action.quote.is_some() || action.outcome.is_some();
        if as_write || action.summary.is_some() || action.approval() != Approval::None {
            let fix = "Remove its `money`, `quote`, `outcome`, `summary` and `approval`, or set `changes`";
            self.review.report(name, format!("`{name}` is a read, but is described as a write"), fix);
        }
        known.push("cursor".to_owned());
        known.extend(action.scope().map(|_| "owner.id".to_owned()));
        self.request(&action.request, &known);
    }

    fn write(&mut self, name: &At<Name>, action: &Action, mut known: Vec<String>) {
        if let Some(quote) = &action.quote {
            self.request(&quote.request, &known);
            for (term, shown) in &quote.terms {
                if known.contains(&slot(term)) {
                    self.review.report(
                        term,
                        format!("`{term}` is an argument too"),
                        "Give the term another name",
                    );
                } else if term.as_str() == FEE && action.money.is_some() && shown.style != Style::Amount {
                    self.review.report(
                        term,
                        "the fee counts against the limits",
                        "Add ` as amount` to its field",
                    );
                } else if action.money.is_some()
                    && shown.style == Style::Amount
                    && term.as_str() != FEE
                    && is_fee_like(term)
                    && !quote.terms.contains_key(FEE)
                {
                    self.review.report(
                        term,
                        format!("`{term}` would not count against the limits"),
                        "Name the whole fee `fee`",
                    );
                } else if shown.field.lists() > 0 {
                    self.review.report(term, "a term is one value, not a list", "Remove `[]` from its field");
                }
            }
            known.extend(quote.terms.keys().map(|term| format!("quote.{term}")));
        }
        if action.approval() != Approval::None && self.file.customer.notice.is_none() {
            let fix = "Add [customer.notice], with the request that tells the bank";
            self.review.report(
                name,
                "this needs a passkey, but the bank would not hear when one is added",
                fix,
            );
        }
        self.summary(name, action, &known);
        self.money(name, action);
        self.outcome(name, action, &known);
        known.extend(slots(&[&["operation.id", "operation.key"]]));
        for (name, _) in action.input.iter().filter(|(_, argument)| argument.upload().is_some()) {
            known.extend(["data", "media_type"].map(|part| format!("args.{name}.{part}")));
        }
        if action.needs_user && action.approval() != Approval::Relayed {
            self.review.report(name, "`needs_user` is for an approval that is relayed", "Remove it");
        }
        self.request(&action.request, &known);
    }

    fn summary(&mut self, name: &At<Name>, action: &Action, known: &[String]) {
        let Some(summary) = &action.summary else {
            let fix = "Add `summary`: the one sentence that the customer approves";
            return self.review.report(name, format!("the write `{name}` has no summary"), fix);
        };
        let known: Vec<String> = known
            .iter()
            .filter(|slot| !ACTORS.contains(&slot.as_str()))
            .cloned()
            .chain(action.money.as_ref().map(|_| "total".to_owned()))
            .collect();
        self.slots(summary, summary.slots(), &known);
        for (name, argument) in
            action.input.iter().filter(|(name, _)| summary.slots().any(|used| used == slot(name)))
        {
            if argument.is_free_text() {
                let problem =
                    format!("`{name}` is the agent's own text, and would pass for the bank's words");
                self.review.report(
                    summary,
                    problem,
                    "Leave it out; the page shows it apart. Or use a quote term",
                );
            } else if !argument.is_always_present() {
                self.review.report(
                    summary,
                    format!("`{name}` is optional"),
                    "Leave it out, or give it a default",
                );
            }
        }
    }

    fn money(&mut self, name: &At<Name>, action: &Action) {
        let Some(money) = &action.money else { return };
        if action.approval() != Approval::Customer {
            self.review.report(name, "money moves only with the customer's signature", "Remove `approval`");
        }
        if !action.request.uses("args.amount") {
            self.review.report(
                &action.request.route,
                "the request leaves out the amount",
                "Put {args.amount} in it",
            );
        }
        if let Some(summary) =
            action.summary.as_ref().filter(|s| !s.slots().any(|slot| slot == "args.amount"))
        {
            self.review.report(summary, "the summary leaves out the amount", "Put {args.amount} in it");
        }
        let required =
            |name: &Name| action.input.get(name.as_str()).filter(|argument| argument.is_always_present());
        if required(&money.source).is_none_or(|source| source.ownership != Some(Owned::Account)) {
            let fix = "Name a required argument that has `ownership = \"account\"`";
            self.review.report(&money.source, format!("`{}` cannot be the source", money.source), fix);
        }
        if required(&money.payee).is_none_or(|payee| payee.ownership == Some(Owned::None)) {
            let fix = "Name an argument that is not `optional`, and whose `ownership` is a look-up, \"account\" or \"bank\"";
            self.review.report(&money.payee, format!("`{}` cannot be the payee", money.payee), fix);
        }
        let names_payee = |used: &str| {
            used == slot(&money.payee) || used.strip_prefix("quote.").is_some_and(|term| term != FEE)
        };
        if let Some(summary) = action.summary.as_ref().filter(|summary| !summary.slots().any(names_payee)) {
            self.review.report(
                summary,
                "the summary does not say who is paid",
                "Put {quote.payee_name} or the payee in it",
            );
        }
        if let Some(times) = &money.times
            && !required(times).is_some_and(Argument::is_count)
        {
            let fix = "Name a required integer argument with a `minimum` of 1 or more and a `maximum` of 1000 or less";
            self.review.report(times, format!("`{times}` cannot be the number of payments"), fix);
        }
        for argument in [&money.source, &money.payee]
            .into_iter()
            .chain(&money.times)
            .filter(|name| !action.request.uses(&slot(name)))
        {
            let problem = format!("the customer would sign for `{argument}`, but the request leaves it out");
            self.review.report(argument, problem, format!("Put {{args.{argument}}} in the request"));
        }
    }

    fn outcome(&mut self, name: &At<Name>, action: &Action, known: &[String]) {
        let Some(outcome) = &action.outcome else {
            let fix = "Add `outcome`, with `remembers_key` if the bank's API takes an idempotency key";
            return self.review.report(name, format!("the write `{name}` says nothing on its outcome"), fix);
        };
        match (&outcome.remembers_key, action.request.uses("operation.key")) {
            (Some(period), false) => {
                let fix = "Put {operation.key} in the request's headers or body";
                self.review.report(period, "the request carries no key for the bank to remember", fix);
            }
            (Some(period), true) if period.0.as_mins() < 5 => {
                self.review.report(
                    period,
                    "this is too short for a second attempt",
                    "Check the period; it must be \"5m\" at least",
                );
            }
            (None, true) => {
                let fix = "Add `remembers_key = \"24h\"`, or however long it is, to `outcome`";
                self.review.report(name, "the catalog does not say how long the bank remembers the key", fix);
            }
            _ => {}
        }
        let Some(find) = &outcome.find else { return };
        let mut known: Vec<String> =
            known.iter().filter(|slot| !slot.starts_with("quote.")).cloned().collect();
        known.extend(slots(&[&["operation.key", "operation.reference"]]));
        self.request(&find.request, &known);
        if find.key.is_none() && outcome.reference.is_none() {
            let fix = "Add `key` to `find`, or `reference` to `outcome`";
            self.review.report(&find.request.route, "nothing tells this operation's row from another's", fix);
        }
    }

    fn request(&mut self, request: &Request, known: &[String]) {
        let service = request.service.as_ref().map_or(Request::DEFAULT_SERVICE, |name| name.as_str());
        if !self.services.contains(&service) {
            let fix =
                choose(service, self.services.iter().copied(), &format!("Add [services.{service}] there"));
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

    fn slots<'s, T>(&mut self, at: &At<T>, used: impl Iterator<Item = &'s str>, known: &[String]) {
        for slot in used.filter(|slot| !known.iter().any(|known| known == slot)) {
            let fix = choose(slot, known.iter().map(String::as_str), "Remove it");
            self.review.report(at, format!("{{{slot}}} has no value here"), fix);
        }
    }
}
