//! Checks on an action that is offered to applicants. It has no customer, and what it sends is all personal data.

use std::collections::BTreeSet;

use super::{Reviewer, slots};
use crate::Name;
use crate::catalog::action::{Action, RequiredApproval};
use crate::catalog::applicant::{ApplicantForm, FieldKind, VERIFIED_CLAIMS};
use crate::source::Located;

impl Reviewer<'_, '_> {
    /// `known` has the slots of the action's arguments.
    pub(super) fn check_application(
        &mut self,
        name: &Located<Name>,
        action: &Action,
        form: &ApplicantForm,
        mut known: Vec<String>,
    ) {
        let carries = action.quote.as_ref().is_some_and(|quote| !quote.carry.is_empty());
        let misplaced = [
            ("scope", action.scope.is_some()),
            ("ownership", action.ownership.is_some()),
            ("money", action.money.is_some()),
            ("quote.carry", carries),
            ("approval", action.approval() != RequiredApproval::Customer && action.writes()),
        ];
        for (key, _) in misplaced.into_iter().filter(|(_, is_there)| *is_there) {
            self.mistakes.report(
                name,
                format!("`{key}` has no meaning in an action for applicants"),
                "Remove it",
            );
        }
        if !action.writes() {
            return self.mistakes.report(
                name,
                "an application is a write",
                "Give its request the method POST",
            );
        }
        if action.proof.is_none() {
            let fix = "Add `proof = { name = \"NAME\" }`, with one of [proofs]";
            self.mistakes.report(name, "nothing would show who the applicant is", fix);
        }
        // A guess that "referred" or "withdrawn" means yes would tell somebody that they have an account.
        let states = action.outcome.as_ref().and_then(|outcome| outcome.states.as_ref());
        if states.is_none_or(|states| states.settled.is_empty()) {
            let fix = "Add `outcome.status`, and list those that do under `outcome.states.settled`";
            self.mistakes.report(
                name,
                "nothing says which of your statuses mean that an application is accepted",
                fix,
            );
        }
        action.requests().for_each(|request| self.check_needs_no_customer(request));
        self.check_form(action, form);

        self.check_quote(action, &mut known);
        self.check_summary(name, action, &known);
        // Only the operation's id and reference are kept for the look-up.
        self.check_outcome(name, action, &[], &[]);

        let typed = form.fields.iter().map(|field| field.name.as_str());
        let personal: Vec<_> =
            VERIFIED_CLAIMS.into_iter().chain(typed).map(|it| format!("applicant.{it}")).collect();
        let request = &action.request;
        for slot in personal.iter().filter(|slot| request.uses(slot) && !request.has_only_in_body(slot)) {
            let problem =
                format!("{{{slot}}} would be in a URL or a header, which servers write to their logs");
            self.mistakes.report(&request.route, problem, "Send it in the body");
        }
        for claim in ["given_name", "family_name", "birth_date"] {
            if !request.uses(&format!("applicant.{claim}")) {
                let fix = format!("Put {{applicant.{claim}}} in the request's body");
                self.mistakes.report(&request.route, "the request does not say who was identified", fix);
            }
        }
        known.extend(personal);
        known.extend(slots(&[&["operation.id", "operation.key", "operation.uuid"]]));
        self.check_request(request, &known);
    }

    fn check_form(&mut self, action: &Action, form: &ApplicantForm) {
        if form.terms.iter().all(|paragraph| paragraph.trim().is_empty()) {
            let fix = "Write what they agree to, a paragraph to a string";
            self.mistakes.report(&form.terms, "the applicant would sign no terms", fix);
        }
        let is_shown = |field| action.response.fields().iter().any(|shown| shown.field == field);
        if let Some(customer) = form.customer.as_ref().filter(|field| !is_shown(field.get().clone())) {
            self.mistakes.report(customer, "this field of the reply is not kept", "Add it to `response`");
        }
        let mut seen = BTreeSet::new();
        for field in &form.fields {
            let name = &field.name;
            let (problem, fix) = if VERIFIED_CLAIMS.contains(&name.as_str()) {
                (format!("`{name}` comes from the applicant's credential"), "Remove this field".to_owned())
            } else if !seen.insert(name.as_str()) {
                (format!("there are two fields `{name}`"), "Give each its own name".to_owned())
            } else if field.label.trim().is_empty() {
                ("this field's label is empty".to_owned(), "Write what the applicant should read".to_owned())
            } else if field.has_pattern() && field.kind == FieldKind::Amount {
                ("an amount has no `pattern`".to_owned(), "Remove it".to_owned())
            } else if field.has_pattern() && field.hint.is_none() {
                ("the applicant would not know what `pattern` wants".to_owned(), "Add a `hint`".to_owned())
            } else if !action.request.uses(&format!("applicant.{name}")) {
                (
                    format!("the applicant would type `{name}`, but the request leaves it out"),
                    format!("Put {{applicant.{name}}} in the request's body, or remove the field"),
                )
            } else {
                continue;
            };
            self.mistakes.report(name, problem, fix);
        }
    }
}
