//! Checks on a write: its quote, the summary that the customer approves, and the money that it moves.

use serde::Deserialize;

use super::{ACTOR_SLOTS, Reviewer, slot, slots};
use crate::Name;
use crate::catalog::FEE;
use crate::catalog::action::{Action, MoneyRule, QuoteRule, RequiredApproval};
use crate::catalog::argument::{Argument, ArgumentOwnership};
use crate::catalog::response::FieldStyle;
use crate::money::Frequency;
use crate::source::Located;

fn is_fee_like(term: &Name) -> bool {
    ["fee", "charge", "cost", "commission"].iter().any(|word| term.as_str().contains(word))
}

impl Reviewer<'_, '_> {
    pub(super) fn check_write(&mut self, name: &Located<Name>, action: &Action, mut known: Vec<String>) {
        self.check_quote(action, &mut known);
        if action.approval() != RequiredApproval::None && self.file.customer.notice.is_none() {
            let fix = "Add [customer.notice], with the request that tells the bank";
            self.mistakes.report(
                name,
                "this needs a passkey, but the bank would not hear when one is added",
                fix,
            );
        }
        self.check_summary(name, action, &known);
        self.check_money(name, action);
        let carried: Vec<String> = action
            .quote
            .iter()
            .flat_map(|quote| quote.carry.keys())
            .map(|name| format!("quote.{name}"))
            .collect();
        self.check_outcome(name, action, &known, &carried);
        known.extend(carried);
        known.extend(slots(&[&["operation.id", "operation.key", "operation.uuid"]]));
        for (name, _) in action.input.iter().filter(|(_, argument)| argument.upload().is_some()) {
            known.extend(["data", "media_type"].map(|part| format!("args.{name}.{part}")));
        }
        if action.needs_user && action.approval() != RequiredApproval::Relayed {
            self.mistakes.report(name, "`needs_user` is for an approval that is relayed", "Remove it");
        }
        self.check_request(&action.request, &known);
    }

    /// Adds the slots of the quote's terms to `known`.
    pub(super) fn check_quote(&mut self, action: &Action, known: &mut Vec<String>) {
        let Some(quote) = &action.quote else { return };
        self.check_request(&quote.request, known);
        for (term, shown) in &quote.terms {
            if known.contains(&slot(term)) {
                self.mistakes.report(
                    term,
                    format!("`{term}` is an argument too"),
                    "Give the term another name",
                );
            } else if term.as_str() == FEE && action.money.is_some() && shown.style != FieldStyle::Amount {
                self.mistakes.report(
                    term,
                    "the fee counts against the limits",
                    "Add ` as amount` to its field",
                );
            } else if action.money.is_some()
                && shown.style == FieldStyle::Amount
                && term.as_str() != FEE
                && is_fee_like(term)
                && !quote.terms.contains_key(FEE)
            {
                self.mistakes.report(
                    term,
                    format!("`{term}` would not count against the limits"),
                    "Name the whole fee `fee`",
                );
            } else if shown.field.lists() > 0 {
                self.mistakes.report(term, "a term is one value, not a list", "Remove `[]` from its field");
            }
        }
        for (term, label) in &quote.labels {
            if !quote.terms.contains_key(term) {
                self.mistakes.report(term, format!("`{term}` is no term"), "Use a name from `terms`");
            } else if label.trim().is_empty() {
                self.mistakes.report(term, "this label is empty", "Write what the customer should read");
            }
        }
        known.extend(quote.terms.keys().map(|term| format!("quote.{term}")));
        self.check_carried(action, quote);
    }

    fn check_carried(&mut self, action: &Action, quote: &QuoteRule) {
        if quote.terms.is_empty() && quote.carry.is_empty() {
            self.mistakes.report(
                &quote.request.route,
                "nothing is read from this quote",
                "Add `terms` or `carry` to it",
            );
        }
        for (name, field) in &quote.carry {
            let (problem, fix) = if quote.terms.contains_key(name) {
                (format!("`{name}` is a term too"), "Give it another name".to_owned())
            } else if field.lists() > 0 {
                (
                    "a carried value is one value, not a list".to_owned(),
                    "Remove `[]` from its field".to_owned(),
                )
            } else if action.money.is_some()
                && (is_fee_like(name) || name.as_str().contains("amount"))
                && !name.as_str().ends_with("id")
            {
                (
                    format!("`{name}` could change after the customer has signed"),
                    "Move it to `terms`".to_owned(),
                )
            } else if !action.request.uses(&format!("quote.{name}")) {
                (
                    format!("`{name}` is carried nowhere"),
                    format!("Put {{quote.{name}}} in the action's request, or remove it"),
                )
            } else {
                continue;
            };
            self.mistakes.report(name, problem, fix);
        }
    }

    pub(super) fn check_summary(&mut self, name: &Located<Name>, action: &Action, known: &[String]) {
        let Some(summary) = &action.summary else {
            let fix = "Add `summary`: the one sentence that the customer approves";
            return self.mistakes.report(name, format!("the write `{name}` has no summary"), fix);
        };
        let known: Vec<String> = known
            .iter()
            .filter(|slot| !ACTOR_SLOTS.contains(&slot.as_str()))
            .cloned()
            .chain(action.money.as_ref().map(|_| "total".to_owned()))
            .chain(
                action.money.as_ref().and_then(|money| money.starts.as_ref()).map(|_| "schedule".to_owned()),
            )
            .collect();
        self.check_slots(summary, summary.slots(), &known);
        for (name, argument) in
            action.input.iter().filter(|(name, _)| summary.slots().any(|used| used == slot(name)))
        {
            // An account number that the bank checks is one word, and cannot pass for a part of the sentence.
            let is_payees_number = action.money.as_ref().is_some_and(|money| money.payee == *name)
                && argument.is_alphanumeric(false);
            if argument.is_free_text() && !is_payees_number {
                let problem =
                    format!("`{name}` is the agent's own text, and would pass for the bank's words");
                self.mistakes.report(
                    summary,
                    problem,
                    "Leave it out; the page shows it apart. Or use a quote term",
                );
            } else if !argument.is_always_present() {
                self.mistakes.report(
                    summary,
                    format!("`{name}` is optional"),
                    "Leave it out, or give it a default",
                );
            }
        }
    }

    fn check_money(&mut self, name: &Located<Name>, action: &Action) {
        let Some(money) = &action.money else { return };
        if action.approval() != RequiredApproval::Customer {
            self.mistakes.report(name, "money moves only with the customer's signature", "Remove `approval`");
        }
        if !action.sends("args.amount") {
            self.mistakes.report(
                &action.request.route,
                "the request leaves out the amount",
                "Put {args.amount} in it",
            );
        }
        if let Some(summary) =
            action.summary.as_ref().filter(|s| !s.slots().any(|slot| slot == "args.amount"))
        {
            self.mistakes.report(summary, "the summary leaves out the amount", "Put {args.amount} in it");
        }
        let required =
            |name: &Name| action.input.get(name.as_str()).filter(|argument| argument.is_always_present());
        if required(&money.source).is_none_or(|source| source.ownership != Some(ArgumentOwnership::Account)) {
            let fix = "Name a required argument that has `ownership = \"account\"`";
            self.mistakes.report(&money.source, format!("`{}` cannot be the source", money.source), fix);
        }
        if required(&money.payee).is_none_or(|payee| payee.ownership == Some(ArgumentOwnership::None)) {
            let fix = "Name an argument that is not `optional`, and whose `ownership` is a look-up, \"account\" or \"bank\"";
            self.mistakes.report(&money.payee, format!("`{}` cannot be the payee", money.payee), fix);
        }
        let names_payee = |used: &str| {
            used == slot(&money.payee) || used.strip_prefix("quote.").is_some_and(|term| term != FEE)
        };
        if let Some(summary) = action.summary.as_ref().filter(|summary| !summary.slots().any(names_payee)) {
            self.mistakes.report(
                summary,
                "the summary does not say who is paid",
                "Put {quote.payee_name} in it, or the payee. A payee that only your API checks needs a `pattern` of letters and digits",
            );
        }
        if let Some(times) = &money.times
            && !required(times).is_some_and(Argument::is_count)
        {
            let fix = "Name a required integer argument with a `minimum` of 1 or more and a `maximum` of 1000 or less";
            self.mistakes.report(times, format!("`{times}` cannot be the number of payments"), fix);
        }
        self.check_schedule(action, money);
        for argument in [&money.source, &money.payee]
            .into_iter()
            .chain(&money.times)
            .chain(&money.starts)
            .chain(&money.frequency)
            .filter(|name| !action.sends(&slot(name)))
        {
            let problem = format!("the customer would sign for `{argument}`, but the request leaves it out");
            self.mistakes.report(argument, problem, format!("Put {{args.{argument}}} in the request"));
        }
    }

    fn check_schedule(&mut self, action: &Action, money: &MoneyRule) {
        let argument = |name: &Name| action.input.get(name.as_str());
        if let Some(frequency) = &money.frequency {
            let choices = argument(frequency).and_then(|argument| argument.schema.get("enum"));
            if money.starts.is_none() {
                self.mistakes.report(
                    frequency,
                    "only a scheduled payment has a frequency",
                    "Add `money.starts`",
                );
            } else if choices.is_none_or(|choices| Vec::<Frequency>::deserialize(choices).is_err()) {
                let fix = "Name an argument whose `enum` has \"weekly\", \"monthly\" or both";
                self.mistakes.report(frequency, format!("`{frequency}` cannot be the frequency"), fix);
            }
        }
        let Some(starts) = &money.starts else { return };
        if !argument(starts).is_some_and(|day| day.is_required() && day.keyword("format") == Some("date")) {
            let fix = "Name a required argument that has `format = \"date\"`";
            self.mistakes.report(starts, format!("`{starts}` cannot be the day of the first payment"), fix);
        }
        if money.times.is_some() != money.frequency.is_some() {
            let problem = "a scheduled payment that recurs needs both `money.times` and `money.frequency`";
            self.mistakes.report(starts, problem, "Give both, or neither");
        }
        if let Some(summary) = action.summary.as_ref().filter(|it| !it.slots().any(|slot| slot == "schedule"))
        {
            self.mistakes.report(summary, "the summary does not say when it is paid", "Put {schedule} in it");
        }
    }
}
