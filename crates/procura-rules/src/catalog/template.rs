//! Text with `{slots}` in it, and the values that fill them.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::field::scalar;

/// Enough for most paths.
const USUAL_BYTES: usize = 96;

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Template(Vec<Piece>);

#[derive(Clone, Debug)]
enum Piece {
    Text(String),
    Slot(String),
}

/// What the slots stand for in one request or summary, by their names: `args.payee`, `customer.id`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Values(BTreeMap<Cow<'static, str>, Value>);

impl Values {
    pub(crate) fn set(&mut self, slot: impl Into<Cow<'static, str>>, value: impl Into<Value>) {
        self.0.insert(slot.into(), value.into());
    }

    pub(crate) fn with(mut self, slot: impl Into<Cow<'static, str>>, value: impl Into<Value>) -> Self {
        self.set(slot, value);
        self
    }

    pub(super) fn get(&self, slot: &str) -> Option<&Value> {
        self.0.get(slot).filter(|value| !value.is_null())
    }
}

impl TryFrom<String> for Template {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let unmatched =
            "a brace here has no partner. Write a value like {args.payee}, and a plain brace twice";
        let (mut pieces, mut literal) = (Vec::new(), String::new());
        let mut chars = text.chars().peekable();
        while let Some(c) = chars.next() {
            match c {
                '{' | '}' if chars.next_if_eq(&c).is_some() => literal.push(c),
                '{' => {
                    let slot: String = std::iter::from_fn(|| chars.next_if(|c| !"{}".contains(*c))).collect();
                    chars.next_if_eq(&'}').ok_or(unmatched)?;
                    pieces.extend((!literal.is_empty()).then(|| Piece::Text(std::mem::take(&mut literal))));
                    pieces.push(Piece::Slot(slot.trim().to_owned()));
                }
                '}' => return Err(unmatched),
                _ => literal.push(c),
            }
        }
        pieces.extend((!literal.is_empty()).then_some(Piece::Text(literal)));
        Ok(Self(pieces))
    }
}

impl Template {
    pub(crate) fn slots(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|piece| match piece {
            Piece::Slot(slot) => Some(slot.as_str()),
            Piece::Text(_) => None,
        })
    }

    /// A template that is one slot keeps that value's JSON type. `None` if a value is absent.
    pub(crate) fn value(&self, values: &Values) -> Option<Value> {
        match self.0.as_slice() {
            [Piece::Slot(slot)] => values.get(slot).cloned(),
            _ => self.text(values, |text| Some(text.to_owned())).map(Value::String),
        }
    }

    /// Fills each slot through `escape`. Values are never read as templates themselves.
    pub(crate) fn text(&self, values: &Values, escape: impl Fn(&str) -> Option<String>) -> Option<String> {
        self.0.iter().try_fold(String::with_capacity(USUAL_BYTES), |whole, piece| match piece {
            Piece::Text(text) => Some(whole + text),
            Piece::Slot(slot) => Some(whole + &escape(&scalar(values.get(slot)?)?)?),
        })
    }
}
