//! Checks on strings of a request that are built from several parts.
//!
//! The gateway encodes each value for the URL or the JSON that it stands in. But the bank's API may go on to
//! parse the string as a filter or a command, in a language that the gateway does not know and so cannot
//! escape.

use super::{CUSTOMER_SLOTS, Reviewer};
use crate::catalog::action::Action;
use crate::catalog::argument::{Argument, ArgumentOwnership};
use crate::catalog::request::RequestTemplate;
use crate::catalog::template::Template;
use crate::source::Located;

fn argument<'a>(action: Option<&'a Action>, slot: &str) -> Option<&'a Argument> {
    action?.input.get(slot.strip_prefix("args.")?)
}

/// Whether an agent can fill `slot` with characters that could act as syntax in `string`.
fn is_free(action: Option<&Action>, string: &Template, slot: &str) -> bool {
    match argument(action, slot) {
        Some(argument) => argument.is_free_text() && !argument.is_alphanumeric(string.quotes(slot)),
        None => slot == "code" || slot.starts_with("credentials.") || slot.starts_with("applicant."),
    }
}

/// Whether `slot` limits a request to one customer's data.
fn is_restriction(action: Option<&Action>, slot: &str) -> bool {
    let is_checked = |argument: &Argument| {
        argument.ownership.as_ref().is_some_and(|owned| *owned != ArgumentOwnership::None)
    };
    CUSTOMER_SLOTS.contains(&slot) || slot == "id" || argument(action, slot).is_some_and(is_checked)
}

fn may_be_absent(action: Option<&Action>, slot: &str) -> bool {
    slot == "cursor" || argument(action, slot).is_some_and(|argument| !argument.is_always_present())
}

/// Whether `string` is like `{args.name}.pdf` or `{args.text}*`. That is still one value, which the agent
/// could have written whole, so joining its parts adds no risk.
fn is_one_word(string: &Template) -> bool {
    string.slots().count() == 1 && string.own_text().all(|c| c.is_alphanumeric() || "._-*%".contains(c))
}

/// Whether `string` is like `Sent by an agent: {args.memo}`: text for a person to read, with no syntax,
/// account or amount in it that the agent's words could subvert.
fn is_note(action: Option<&Action>, string: &Template) -> bool {
    let is_term = |slot: &str| is_restriction(action, slot) || slot == "args.amount";
    string.own_text().all(|c| c.is_alphanumeric() || " \n.,:!?#/()[]_-–—".contains(c))
        && !string.slots().any(is_term)
}

impl Reviewer<'_, '_> {
    pub(super) fn check_action_strings(&mut self, action: &Action) {
        for request in action.requests() {
            self.check_strings(request, Some(action));
        }
    }

    /// `action` is the one whose arguments fill the request, if any do.
    pub(super) fn check_strings(&mut self, request: &RequestTemplate, action: Option<&Action>) {
        for segment in request.route.path.segments() {
            self.check_string(&request.route, &segment, action);
        }
        for tree in request.query.values().chain(request.headers.values()) {
            for string in tree.strings() {
                self.check_string(tree, string, action);
            }
        }
        let Some(body) = &request.body else { return };
        let is_write = action.is_some_and(|action| action.writes() && std::ptr::eq(request, &action.request));
        for string in body.strings().into_iter().filter(|string| !(is_write && is_note(action, string))) {
            self.check_string(body, string, action);
        }
    }

    fn check_string<T>(&mut self, at: &Located<T>, string: &Template, action: Option<&Action>) {
        if !string.is_joined() || is_one_word(string) {
            return;
        }
        for slot in string.slots().filter(|slot| is_free(action, string, slot)) {
            let mut fix = format!("Send \"{{{slot}}}\" alone, in a parameter or member of its own");
            if let Some(name) = slot.strip_prefix("args.") {
                let space = if string.quotes(slot) { " " } else { "" };
                fix.push_str(&format!(", or give `{name}` the key `pattern = \"^[A-Za-z0-9{space}]+$\"`"));
            }
            let problem = format!(
                "{{{slot}}} is the agent's own text, and could change what the rest of this string means"
            );
            self.mistakes.report(at, problem, fix);
        }
        // A string is left out whole when one of its values is absent.
        for absent in string.slots().filter(|slot| may_be_absent(action, slot)) {
            let Some(lost) = string.slots().find(|slot| *slot != absent && is_restriction(action, slot))
            else {
                continue;
            };
            let mut fix = format!("Send \"{{{absent}}}\" in a parameter or member of its own");
            if let Some(name) = absent.strip_prefix("args.") {
                fix.push_str(&format!(", or give `{name}` a `default`"));
            }
            self.mistakes.report(
                at,
                format!("without {{{absent}}} this string is left out, and {{{lost}}} with it"),
                fix,
            );
        }
    }
}
