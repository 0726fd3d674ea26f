//! What a catalog must get right about the customer, and about whose a thing is.

use super::{ACTORS, CUSTOMER, Reviewer, slots};
use crate::catalog::customer::PasswordCheck;

const SCREENED: &[&str] = &[
    "operation.id",
    "operation.action",
    "operation.amount",
    "operation.currency",
    "operation.account",
    "operation.payee",
];
/// Mediated Sign-In, section 2.
const OAUTH_PARAMETERS: &[&str] = &[
    "grant_type",
    "scope",
    "resource",
    "client_id",
    "client_secret",
    "client_assertion",
    "client_assertion_type",
    "sign_in_id",
    "one_time_code",
];

impl Reviewer<'_, '_> {
    pub(super) fn customer(&mut self) {
        let customer = &self.file.customer;
        self.request(&customer.profile.request, &slots(&[&["customer.id"]]));
        self.names_customer(&customer.profile.request);
        for list in [&customer.accounts].into_iter().chain(&customer.payees) {
            self.request(&list.request, &slots(&[CUSTOMER, &["cursor"]]));
            self.strings(&list.request, None);
            self.list_ownership(list);
        }
        if let Some(screen) = &customer.screen {
            self.request(&screen.request, &slots(&[ACTORS, SCREENED]));
        }
        if let Some(notice) = &customer.notice {
            self.request(&notice.request, &slots(&[&["customer.id", "event"]]));
        }
        if let Some(credentials) = &customer.credentials {
            self.credentials(credentials);
        }
        for lookup in self.file.lookups.values() {
            self.request(&lookup.request, &slots(&[CUSTOMER, &["id", "cursor"]]));
            self.strings(&lookup.request, None);
            self.lookup_ownership(lookup);
        }
    }

    fn credentials(&mut self, credentials: &PasswordCheck) {
        let (route, fields) = (&credentials.request.route, &credentials.fields);
        if fields.iter().all(|field| field.secret) || fields.iter().all(|field| !field.secret) {
            self.review.report(
                route,
                "guesses cannot be counted for each account",
                "List a field that names the account, and a secret one",
            );
        }
        for field in fields.iter().filter(|field| OAUTH_PARAMETERS.contains(&field.name.as_str())) {
            self.review.report(
                route,
                format!("`{}` is one of OAuth's own parameters", field.name),
                "Give the field another name",
            );
        }
        let first: Vec<String> = fields.iter().map(|field| format!("credentials.{}", field.name)).collect();
        let second = credentials.second_step.as_ref().map(|step| (&step.request, slots(&[&["id", "code"]])));
        for (request, known) in [(&credentials.request, first)].into_iter().chain(second) {
            self.request(request, &known);
            self.strings(request, None);
            // Servers log URLs. And a request that leaves one out would pass whatever was sent for it.
            for slot in known.iter().filter(|slot| *slot != "id" && !request.has_only_in_body(slot)) {
                self.review.report(
                    &request.route,
                    format!("{{{slot}}} must be in the body, and nowhere else"),
                    "Put it in `body`",
                );
            }
        }
    }
}
