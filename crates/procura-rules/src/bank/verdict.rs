//! Where a reply from the bank's API says how a request went.

use serde_json::Value;

use crate::catalog::scalar;
use crate::outcome::StatusWords;

/// Where most APIs say how a request went, the likeliest first.
pub(super) const VERDICT_MEMBERS: [&str; 4] = ["status", "state", "result", "code"];

/// What one of the [`VERDICT_MEMBERS`] says. Some APIs make it an object, as in `{"result": {"code": "declined"}}`.
pub(super) fn verdicts_in(member: &Value) -> Vec<StatusWords> {
    let inner = VERDICT_MEMBERS.iter().filter_map(|name| member.get(name));
    inner
        .chain([member])
        .filter_map(scalar)
        .map(|text| StatusWords::of(&text))
        .filter(|words| !words.is_empty())
        .collect()
}
