//! JSON with slots in its strings, from which a request's query, headers and body are made.

use serde::Deserialize;
use serde_json::Value;

use super::template::{SlotValues, Template};

/// A JSON value whose strings are templates.
#[derive(Debug, Deserialize)]
#[serde(try_from = "toml::Value")]
pub(super) enum JsonTemplate {
    Text(Template),
    Constant(Value),
    List(Vec<JsonTemplate>),
    Object(Vec<(String, JsonTemplate)>),
}

impl TryFrom<toml::Value> for JsonTemplate {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        Ok(match value {
            toml::Value::String(text) => Self::Text(text.try_into()?),
            toml::Value::Integer(number) => Self::Constant(number.into()),
            toml::Value::Float(number) => Self::Constant(number.into()),
            toml::Value::Boolean(flag) => Self::Constant(flag.into()),
            toml::Value::Datetime(time) => Self::Constant(time.to_string().into()),
            toml::Value::Array(items) => {
                Self::List(items.into_iter().map(Self::try_from).collect::<Result<_, _>>()?)
            }
            toml::Value::Table(table) => {
                let members = table.into_iter().map(|(key, value)| Ok((key, Self::try_from(value)?)));
                Self::Object(members.collect::<Result<_, Self::Error>>()?)
            }
        })
    }
}

impl JsonTemplate {
    pub(super) fn strings(&self) -> Vec<&Template> {
        match self {
            Self::Text(template) => vec![template],
            Self::Constant(_) => Vec::new(),
            Self::List(items) => items.iter().flat_map(Self::strings).collect(),
            Self::Object(members) => members.iter().flat_map(|(_, tree)| tree.strings()).collect(),
        }
    }

    pub(super) fn slots(&self) -> Vec<&str> {
        self.strings().into_iter().flat_map(Template::slots).collect()
    }

    /// The name of each member whose whole value is `slot`. `name` is the name under which this value itself
    /// is sent.
    pub(super) fn names_of<'t>(&'t self, name: &'t str, slot: &str) -> Vec<&'t str> {
        match self {
            Self::Text(template) if !template.is_joined() && template.slots().eq([slot]) => vec![name],
            Self::Text(_) | Self::Constant(_) => Vec::new(),
            Self::List(items) => items.iter().flat_map(|item| item.names_of(name, slot)).collect(),
            Self::Object(members) => {
                members.iter().flat_map(|(key, tree)| tree.names_of(key, slot)).collect()
            }
        }
    }

    /// Fills in the slots. A member or an item that needs an absent value is left out.
    pub(super) fn fill(&self, values: &SlotValues) -> Option<Value> {
        match self {
            Self::Text(template) => template.value(values),
            Self::Constant(value) => Some(value.clone()),
            Self::List(items) => Some(items.iter().filter_map(|item| item.fill(values)).collect()),
            Self::Object(members) => Some(
                members
                    .iter()
                    .filter_map(|(key, tree)| Some((key.clone(), tree.fill_member(values)?)))
                    .collect(),
            ),
        }
    }

    /// Like [`Self::fill`], but also leaves out an object that has lost all its members. Many APIs would read
    /// `{}` as, for example, an address without a street.
    fn fill_member(&self, values: &SlotValues) -> Option<Value> {
        let had_members = matches!(self, Self::Object(members) if !members.is_empty());
        self.fill(values)
            .filter(|value| !had_members || value.as_object().is_some_and(|left| !left.is_empty()))
    }
}
