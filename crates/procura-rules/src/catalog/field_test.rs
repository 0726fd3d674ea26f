//! A condition on one field of a reply from the bank's API.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::field::Field;

/// A check that a field has one of some values, written `{ field = "status", is = ["open"] }`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(crate) struct FieldTest {
    pub(crate) field: Field,
    is: AcceptedValues,
}

/// The values that pass a [`FieldTest`]. There is at least one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Vec<String>")]
struct AcceptedValues(Vec<String>);

impl TryFrom<Vec<String>> for AcceptedValues {
    type Error = &'static str;

    fn try_from(values: Vec<String>) -> Result<Self, Self::Error> {
        if values.is_empty() {
            Err("nothing could pass this test. List at least one value")
        } else {
            Ok(Self(values))
        }
    }
}

impl FieldTest {
    pub(crate) fn passes(&self, root: &Value) -> bool {
        self.result(root) == Some(true)
    }

    /// Whether the reply passes, or `None` if it does not have the field at all.
    pub(crate) fn result(&self, root: &Value) -> Option<bool> {
        self.field.text(root).map(|value| self.is.0.iter().any(|wanted| *wanted == value))
    }
}
