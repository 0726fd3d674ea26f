//! Paths into the bank's replies, and the part of a reply that an agent may see.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::money::{AmountFormat, Currency, Money};
use crate::text;

const MAX_STEPS: usize = 16;

/// A path such as `data[].source.category`. `[]` goes through each row of a list, and `[0]` takes the first.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Field(Vec<PathStep>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum PathStep {
    Key(String),
    Each,
    Row(usize),
}

impl TryFrom<String> for Field {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let mut steps = Vec::new();
        for part in text.split('.') {
            let (key, into_list) = match part.strip_suffix(']').and_then(|open| open.split_once('[')) {
                Some((key, "")) => (key, Some(PathStep::Each)),
                Some((key, row)) => row.parse().map_or((part, None), |row| (key, Some(PathStep::Row(row)))),
                None => (part, None),
            };
            if key.is_empty() || key.contains(['[', ']', ' ', '*', '/']) || steps.len() >= MAX_STEPS {
                return Err(format!(
                    "`{text}` is not a field. Write it like \"status\" or \"data[].source.name\""
                ));
            }
            steps.push(PathStep::Key(key.to_owned()));
            steps.extend(into_list);
        }
        Ok(Self(steps))
    }
}

/// As the catalog writes it.
impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(index, step)| match step {
            PathStep::Key(key) if index == 0 => f.write_str(key),
            PathStep::Key(key) => write!(f, ".{key}"),
            PathStep::Each => f.write_str("[]"),
            PathStep::Row(row) => write!(f, "[{row}]"),
        })
    }
}

impl From<Field> for String {
    fn from(field: Field) -> Self {
        field.to_string()
    }
}

impl Field {
    /// The member called `name` of the object that holds this field.
    pub(crate) fn beside(&self, name: &str) -> Self {
        let parent = self.0.iter().take(self.0.len().saturating_sub(1)).cloned();
        Self(parent.chain([PathStep::Key(name.to_owned())]).collect())
    }

    /// The member called `name` of the reply itself.
    pub(crate) fn member(name: &str) -> Self {
        Self(vec![PathStep::Key(name.to_owned())])
    }

    /// The name of the last member on this path.
    pub(crate) fn name(&self) -> &str {
        self.keys().last().unwrap_or_default()
    }

    /// The names of the members on this path, from the outermost.
    pub(crate) fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|step| if let PathStep::Key(key) = step { Some(key.as_str()) } else { None })
    }

    /// How many of those names lead to [`Self::rows_mut`].
    pub(crate) fn keys_to_rows(&self) -> usize {
        let depth = self.0.iter().position(|step| *step == PathStep::Each).unwrap_or(0);
        self.0.iter().take(depth).filter(|step| matches!(step, PathStep::Key(_))).count()
    }

    /// Whether this path goes through the reply's own member `name`.
    pub(crate) fn starts_at(&self, name: &str) -> bool {
        matches!(self.0.first(), Some(PathStep::Key(key)) if key == name)
    }

    pub(crate) fn is_named(&self, name: &str) -> bool {
        matches!(self.0.last(), Some(PathStep::Key(key)) if key == name)
    }

    /// Every value at this path, with a list at its end taken apart too.
    pub(crate) fn all<'a>(&self, root: &'a Value) -> Vec<&'a Value> {
        let found = self.0.iter().fold(vec![root], |values, step| match step {
            PathStep::Key(key) => values.into_iter().filter_map(|value| value.get(key)).collect(),
            PathStep::Row(row) => values.into_iter().filter_map(|value| value.get(row)).collect(),
            PathStep::Each => values.into_iter().filter_map(Value::as_array).flatten().collect(),
        });
        found.into_iter().flat_map(items).collect()
    }

    /// The value at a path that goes through no list.
    pub(crate) fn get<'a>(&self, root: &'a Value) -> Option<&'a Value> {
        self.0.iter().try_fold(root, |value, step| match step {
            PathStep::Key(key) => value.get(key),
            PathStep::Row(row) => value.get(row),
            PathStep::Each => None,
        })
    }

    /// `row`, in as much of this path's envelope as it takes for the path to reach a value.
    pub(crate) fn around(&self, row: &Value) -> Option<Value> {
        let wrap = |inner: Value, step: &PathStep| match step {
            PathStep::Key(key) => json!({ key: inner }),
            PathStep::Each | PathStep::Row(_) => json!([inner]),
        };
        let mut wrapped =
            (0..self.0.len()).map(|depth| self.0.iter().take(depth).rev().fold(row.clone(), wrap));
        wrapped.find(|wrapped| self.get(wrapped).is_some())
    }

    pub(crate) fn text<'a>(&self, root: &'a Value) -> Option<Cow<'a, str>> {
        scalar(self.get(root)?)
    }

    /// Drops each row whose value at this path fails `keep`. False if `root` itself fails.
    pub(crate) fn retain(&self, root: &mut Value, keep: &impl Fn(&Value) -> bool) -> bool {
        fn walk(steps: &[PathStep], value: &mut Value, keep: &impl Fn(&Value) -> bool) -> bool {
            match (steps.split_first(), value) {
                (None, value) => keep(value),
                (Some((PathStep::Key(key), rest)), value) => {
                    value.get_mut(key).is_some_and(|next| walk(rest, next, keep))
                }
                (Some((PathStep::Row(_), _)), _) => false,
                (Some((PathStep::Each, rest)), Value::Array(rows)) => {
                    rows.retain_mut(|row| walk(rest, row, keep));
                    true
                }
                (Some((PathStep::Each, _)), value) => value.is_null(),
            }
        }
        walk(&self.0, root, keep)
    }

    /// Whether a reply has this path. It does if any row of a list has, or if the list is empty. A null at the path's
    /// end is the bank saying "none", and so is a null in place of a list.
    pub(crate) fn is_in(&self, root: &Value) -> bool {
        fn walk(steps: &[PathStep], value: &Value) -> bool {
            match (steps.split_first(), value) {
                (None, _) => true,
                (Some((PathStep::Key(key), rest)), _) => value.get(key).is_some_and(|next| walk(rest, next)),
                (Some((PathStep::Row(row), rest)), _) => value.get(row).is_some_and(|next| walk(rest, next)),
                (Some((PathStep::Each, rest)), Value::Array(rows)) => {
                    rows.is_empty() || rows.iter().any(|row| walk(rest, row))
                }
                (Some((PathStep::Each, _)), _) => value.is_null(),
            }
        }
        walk(&self.0, root)
    }

    /// The first list that this path goes through, or `root` if it goes through none.
    pub(crate) fn rows_mut<'a>(&self, root: &'a mut Value) -> Option<&'a mut Value> {
        let depth = self.0.iter().position(|step| *step == PathStep::Each).unwrap_or(0);
        self.0.iter().take(depth).try_fold(root, |value, step| match step {
            PathStep::Key(key) => value.get_mut(key),
            PathStep::Row(row) => value.get_mut(row),
            PathStep::Each => None,
        })
    }

    /// The steps into the rows that hold this field. There are none if the reply itself holds it.
    fn steps_to_rows(&self) -> &[PathStep] {
        let depth = self.0.iter().rposition(|step| *step == PathStep::Each).map_or(0, |last| last + 1);
        self.0.get(..depth).unwrap_or_default()
    }

    /// Whether dropping a row by `filter` drops this field with it.
    pub(super) fn is_within_rows_of(&self, filter: &Self) -> bool {
        self.0.starts_with(filter.steps_to_rows())
    }

    /// The member called `name` of the rows that hold this field.
    pub(super) fn in_same_rows(&self, name: &str) -> Self {
        Self([self.steps_to_rows(), &[PathStep::Key(name.to_owned())]].concat())
    }

    /// This field in each row of the list `rows`.
    pub(super) fn in_rows_of(&self, rows: &Self) -> Self {
        let each = (!rows.ends_in_list()).then_some(PathStep::Each);
        Self(rows.0.iter().cloned().chain(each).chain(self.0.iter().cloned()).collect())
    }

    pub(crate) fn lists(&self) -> usize {
        self.0.iter().filter(|step| **step == PathStep::Each).count()
    }

    pub(super) fn picks_a_row(&self) -> bool {
        self.0.iter().any(|step| matches!(step, PathStep::Row(_)))
    }

    pub(super) fn ends_in_list(&self) -> bool {
        self.0.last() == Some(&PathStep::Each)
    }
}

/// A string, number or boolean as text. Some banks number their accounts.
pub(crate) fn scalar(value: &Value) -> Option<Cow<'_, str>> {
    match value {
        Value::String(text) => Some(text.into()),
        Value::Number(number) => Some(number.as_str().into()),
        Value::Bool(flag) => Some(flag.to_string().into()),
        _ => None,
    }
}

/// The rows of a list, or a value that is no list alone.
pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

fn holds_rows(value: &Value) -> bool {
    match value {
        Value::Array(rows) => !rows.is_empty(),
        Value::Object(members) => members.values().any(holds_rows),
        _ => false,
    }
}

/// `value` with nothing hidden in any text or member's name. Strangers write some of the bank's data, such as the memo
/// of an incoming payment.
fn visible(value: &Value) -> Value {
    match value {
        Value::String(text) => text::visible(text).into(),
        Value::Array(rows) => rows.iter().map(visible).collect(),
        Value::Object(members) => {
            let shown = members.iter().filter_map(|(name, member)| {
                let shown_name = text::visible(name);
                // A name with something hidden in it must not take the place of the real one.
                let is_impostor = shown_name != *name && members.contains_key(&shown_name);
                (!is_impostor).then(|| (shown_name, visible(member)))
            });
            shown.collect()
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => value.clone(),
    }
}

/// `{ field = "status", is = ["open"] }`
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "struct Test")]
pub(crate) struct FieldTest {
    pub(crate) field: Field,
    is: AcceptedValues,
}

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

    /// `None` where the field is not there at all.
    pub(crate) fn result(&self, root: &Value) -> Option<bool> {
        self.field.text(root).map(|value| self.is.0.iter().any(|wanted| *wanted == value))
    }
}

/// How to read the amounts in one action's replies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct AmountReader {
    pub(crate) format: AmountFormat,
    pub(crate) currency: Currency,
}

impl AmountReader {
    /// An amount is in the currency that stands beside it, if one does.
    pub(crate) fn within(self, object: &Value) -> Self {
        let stated = object.get("currency").and_then(Value::as_str).and_then(Currency::parse);
        Self { currency: stated.unwrap_or(self.currency), ..self }
    }

    pub(crate) fn read(self, value: &Value) -> Option<Money> {
        self.format.read(value, self.currency)
    }
}

/// A field and how to show it: `balance as amount`, `account_number as last4`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct ShownField {
    pub(crate) field: Field,
    pub(crate) style: FieldStyle,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FieldStyle {
    AsIs,
    /// As it is, provided that there is no list in it.
    Single,
    Amount,
    Last4,
}

impl TryFrom<String> for ShownField {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (path, style) = match text.split_once(" as ") {
            None => (text.as_str(), FieldStyle::AsIs),
            Some((path, "single")) => (path, FieldStyle::Single),
            Some((path, "amount")) => (path, FieldStyle::Amount),
            Some((path, "last4")) => (path, FieldStyle::Last4),
            Some((_, other)) => {
                return Err(format!("`as {other}` is not known. Use `as amount` or `as last4`"));
            }
        };
        Ok(Self { field: path.to_owned().try_into()?, style })
    }
}

impl From<ShownField> for String {
    fn from(ShownField { field, style }: ShownField) -> Self {
        match style {
            FieldStyle::AsIs => field.to_string(),
            FieldStyle::Single => format!("{field} as single"),
            FieldStyle::Amount => format!("{field} as amount"),
            FieldStyle::Last4 => format!("{field} as last4"),
        }
    }
}

impl FieldStyle {
    /// `None` where the bank's value is not what the catalog says it is.
    pub(crate) fn apply(self, value: &Value, amounts: AmountReader) -> Option<Value> {
        match self {
            _ if value.is_null() => Some(Value::Null),
            Self::Single if holds_rows(value) => None,
            Self::AsIs | Self::Single => Some(visible(value)),
            Self::Amount => amounts.read(value).map(|money| money.decimal().into()),
            Self::Last4 => {
                let text = text::visible(&scalar(value)?);
                Some(text.chars().skip(text.chars().count().saturating_sub(4)).collect::<String>().into())
            }
        }
    }
}

/// The fields that an agent may see, as a tree. An operation stores it as the catalog's own list.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Vec<ShownField>", into = "Vec<ShownField>")]
pub(crate) enum ResponseShape {
    Leaf(FieldStyle),
    Object(BTreeMap<String, ResponseShape>),
    List(Box<ResponseShape>),
}

impl TryFrom<Vec<ShownField>> for ResponseShape {
    type Error = &'static str;

    fn try_from(fields: Vec<ShownField>) -> Result<Self, Self::Error> {
        let mut shape = Self::Object(BTreeMap::new());
        for ShownField { field, style } in &fields {
            if field.picks_a_row() {
                return Err("`response` cannot pick one row of a list. Write `[]` for all of them");
            }
            let overlap = "two of these fields overlap. Name a field once, or only the fields inside it";
            shape.insert(&field.0, *style).ok_or(overlap)?;
        }
        Ok(shape)
    }
}

impl From<ResponseShape> for Vec<ShownField> {
    fn from(shape: ResponseShape) -> Self {
        shape.fields()
    }
}

impl ResponseShape {
    /// Each field that it shows.
    pub(crate) fn fields(&self) -> Vec<ShownField> {
        let under = |step: PathStep, shape: &Self| {
            let mut fields = shape.fields();
            fields.iter_mut().for_each(|shown| shown.field.0.insert(0, step.clone()));
            fields
        };
        match self {
            Self::Leaf(style) => vec![ShownField { field: Field(Vec::new()), style: *style }],
            Self::List(row) => under(PathStep::Each, row),
            Self::Object(members) => {
                members.iter().flat_map(|(key, shape)| under(PathStep::Key(key.clone()), shape)).collect()
            }
        }
    }

    fn insert(&mut self, steps: &[PathStep], style: FieldStyle) -> Option<()> {
        let branch = |rest: &[PathStep]| {
            rest.iter().rfold(Self::Leaf(style), |inner, step| match step {
                PathStep::Key(key) => Self::Object(BTreeMap::from([(key.clone(), inner)])),
                PathStep::Each | PathStep::Row(_) => Self::List(Box::new(inner)),
            })
        };
        match (self, steps.split_first()?) {
            (Self::Object(members), (PathStep::Key(key), rest)) => match members.get_mut(key) {
                Some(member) => member.insert(rest, style),
                None => members.insert(key.clone(), branch(rest)).is_none().then_some(()),
            },
            (Self::List(row), (PathStep::Each, rest)) => row.insert(rest, style),
            _ => None,
        }
    }

    /// The part of `value` that may be seen. `None` where the reply has another shape.
    pub(crate) fn show(&self, value: &Value, amounts: AmountReader) -> Option<Value> {
        match (self, value) {
            (_, Value::Null) => Some(Value::Null),
            (Self::Leaf(style), _) => style.apply(value, amounts),
            (Self::List(row), Value::Array(rows)) => {
                rows.iter().map(|each| row.show(each, amounts)).collect()
            }
            (Self::Object(members), Value::Object(object)) => {
                let amounts = amounts.within(value);
                let present = members.iter().filter_map(|(key, shape)| Some((key, shape, object.get(key)?)));
                present
                    .map(|(key, shape, member)| Some((key.clone(), shape.show(member, amounts)?)))
                    .collect()
            }
            _ => None,
        }
    }

    /// A field written without `[]` may yet turn out to hold a list. In this shape, such a reply does not fit.
    pub(super) fn without_lists(&self) -> Self {
        match self {
            Self::Leaf(FieldStyle::AsIs) => Self::Leaf(FieldStyle::Single),
            Self::Leaf(_) | Self::List(_) => self.clone(),
            Self::Object(members) => Self::Object(
                members.iter().map(|(key, shape)| (key.clone(), shape.without_lists())).collect(),
            ),
        }
    }

    pub(super) fn has_list(&self) -> bool {
        match self {
            Self::Leaf(_) => false,
            Self::List(_) => true,
            Self::Object(members) => members.values().any(Self::has_list),
        }
    }

    /// JSON Schemas for the members of an object.
    pub(super) fn properties(&self) -> Map<String, Value> {
        let Self::Object(members) = self else { return Map::new() };
        members.iter().map(|(key, shape)| (key.clone(), shape.schema())).collect()
    }

    fn schema(&self) -> Value {
        match self {
            Self::Leaf(FieldStyle::AsIs | FieldStyle::Single) => json!({}),
            Self::Leaf(FieldStyle::Amount) => {
                json!({ "type": ["string", "null"], "description": "A decimal amount." })
            }
            Self::Leaf(FieldStyle::Last4) => {
                json!({ "type": ["string", "null"], "description": "The last four digits." })
            }
            Self::List(row) => json!({ "type": ["array", "null"], "items": row.schema() }),
            Self::Object(_) => json!({ "type": ["object", "null"], "properties": self.properties() }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn field(path: &str) -> Field {
        path.to_owned().try_into().unwrap()
    }

    fn shape(fields: &[&str]) -> Result<ResponseShape, &'static str> {
        fields
            .iter()
            .map(|text| ShownField::try_from((*text).to_owned()).unwrap())
            .collect::<Vec<_>>()
            .try_into()
    }

    #[test]
    fn only_the_named_fields_are_shown() {
        let amounts =
            AmountReader { format: AmountFormat::MinorUnits, currency: Currency::parse("USD").unwrap() };
        let shape =
            shape(&["data[].balance as amount", "data[].to.number as last4", "data[].absent"]).unwrap();
        let reply = json!({ "secret": 1, "data": [
            { "balance": 1250, "risk": 9, "to": { "number": "987654321", "routing": "1" } },
            { "balance": 1250, "currency": "JPY", "to": null },
        ] });
        let shown = json!({ "data": [{ "balance": "12.50", "to": { "number": "4321" } }, { "balance": "1250", "to": null }] });
        assert_eq!(shape.show(&reply, amounts), Some(shown));
        assert_eq!(shape.show(&json!({ "data": [{ "balance": "12.50" }] }), amounts), None);
        assert_eq!(shape.show(&json!({ "data": { "balance": 1 } }), amounts), None);
    }

    #[test]
    fn overlapping_fields_are_refused() {
        for fields in [["a", "a.b"], ["a.b", "a"], ["a[].b", "a.b"], ["a", "a"]] {
            assert!(shape(&fields).is_err(), "{fields:?}");
        }
    }

    #[test]
    fn a_row_without_a_known_owner_is_dropped() {
        let mine = |ids: &Value| items(ids).iter().filter_map(scalar).any(|id| id == "me" || id == "7");
        let mut reply = json!({ "data": [{ "o": "me" }, { "o": "you" }, { "o": null }, {}, { "o": 7 }, { "o": ["you", "me"] }] });
        assert!(field("data[].o").retain(&mut reply, &mine));
        assert_eq!(reply, json!({ "data": [{ "o": "me" }, { "o": 7 }, { "o": ["you", "me"] }] }));
        assert!(!field("o").retain(&mut json!({ "o": "you" }), &mine));
        assert!(!field("data[].o").retain(&mut json!({ "data": { "o": "you" } }), &mine));
    }
}
