//! Reading an OpenAPI document.

use std::cell::RefCell;
use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;

use super::toml_text::excerpt;

pub(super) const MAX_BYTES: usize = 128 << 20;
const MAX_DEPTH: usize = 128;
const MAX_HOPS: usize = 16;
const MAX_REFERENCE_BYTES: usize = 1000;
pub(super) const METHODS: [&str; 8] = ["get", "post", "put", "patch", "delete", "head", "options", "trace"];

/// A parsed OpenAPI 3 document. It stays untyped, since real documents often break the specification.
pub(super) struct OpenApiDocument {
    pub(super) root: Value,
    /// References that led nowhere in this file.
    unfollowed: RefCell<BTreeSet<String>>,
}

/// One method at one path of the document.
pub(super) struct ApiOperation<'d> {
    pub(super) method: &'static str,
    pub(super) path: &'d str,
    /// The path's own entry, whose parameters all its operations share.
    pub(super) item: &'d Value,
    /// The operation's own entry.
    pub(super) fields: &'d Value,
}

/// The member `key` of an object, or null if there is none.
pub(super) fn get<'d>(value: &'d Value, key: &str) -> &'d Value {
    value.get(key).unwrap_or(&Value::Null)
}

pub(super) fn text<'d>(value: &'d Value, key: &str) -> Option<&'d str> {
    get(value, key).as_str().filter(|text| !text.is_empty())
}

pub(super) fn list<'d>(value: &'d Value, key: &str) -> &'d [Value] {
    get(value, key).as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn entries<'d>(
    value: &'d Value,
    key: &str,
) -> impl Iterator<Item = (&'d str, &'d Value)> + use<'d> {
    get(value, key).as_object().into_iter().flatten().map(|(name, value)| (name.as_str(), value))
}

impl OpenApiDocument {
    pub(super) fn parse(bytes: &[u8]) -> Result<Self> {
        ensure!(bytes.len() <= MAX_BYTES, "it is larger than 128 MiB");
        let source = str::from_utf8(bytes).ok().context("it is not UTF-8. Save it as that")?;
        let source = source.trim_start_matches('\u{FEFF}');
        let root = if source.trim_start().starts_with('{') {
            serde_json::from_str(source).context("it is not valid JSON")?
        } else {
            yaml(source)?
        };
        match (get(&root, "openapi").to_string().trim_matches('"'), root.get("swagger")) {
            (version, _) if version.starts_with("3.") => Ok(Self { root, unfollowed: RefCell::default() }),
            (_, Some(_)) => bail!("it is Swagger 2. Convert it to OpenAPI 3 first"),
            _ => bail!("it is not an OpenAPI 3 document, which has a line like `openapi: 3.1.0`"),
        }
    }

    /// What a `$ref` stands for, or null. Only references within this file are followed: nothing is fetched or opened.
    pub(super) fn resolve<'d>(&'d self, mut value: &'d Value) -> &'d Value {
        for _ in 0..MAX_HOPS {
            let Some(reference) = text(value, "$ref") else { return value };
            let pointer = reference.strip_prefix('#').filter(|pointer| pointer.len() <= MAX_REFERENCE_BYTES);
            match pointer.and_then(|pointer| self.root.pointer(&percent_decoded(pointer))) {
                Some(target) => value = target,
                None => break,
            }
        }
        self.unfollowed.borrow_mut().extend(text(value, "$ref").map(|reference| excerpt(reference, 200)));
        &Value::Null
    }

    /// A warning for the engineer, if any `$ref` could not be followed.
    pub(super) fn warning(&self) -> Option<String> {
        let unfollowed = self.unfollowed.borrow();
        Some(format!(
            "References not followed: {}, such as {}. What they describe is missing from the draft. \
             Bundle the document into one file to include it.",
            unfollowed.len(),
            unfollowed.first()?
        ))
    }

    pub(super) fn operations(&self) -> Vec<ApiOperation<'_>> {
        let paths = entries(&self.root, "paths").filter(|(path, _)| !path.starts_with("x-"));
        paths
            .map(|(path, item)| (path, self.resolve(item)))
            .flat_map(|(path, item)| {
                METHODS.into_iter().filter_map(move |method| {
                    Some(ApiOperation {
                        method,
                        path,
                        item,
                        fields: item.get(method).filter(|it| it.is_object())?,
                    })
                })
            })
            .collect()
    }
}

/// A pointer is a URL's fragment (RFC 6901 section 6), where `+`, `&` and `=` stand for themselves.
fn percent_decoded(pointer: &str) -> String {
    let escaped = pointer.replace('+', "%2B").replace('&', "%26").replace('=', "%3D");
    url::form_urlencoded::parse(escaped.as_bytes()).map(|(decoded, _)| decoded).collect()
}

/// The parser's own limits suit a configuration file. These grow with the text, so that a large document
/// passes and a small one cannot swell through its aliases.
fn yaml(source: &str) -> Result<Value> {
    let mut options = serde_saphyr::Options::default();
    let mut budget = serde_saphyr::Budget::default();
    budget.max_nodes += source.len();
    budget.max_events += 2 * source.len();
    budget.max_aliases += source.len();
    budget.max_anchors += source.len();
    budget.max_merge_keys += source.len();
    budget.max_recorded_anchor_events += source.len();
    budget.max_total_scalar_bytes += source.len();
    budget.max_depth = MAX_DEPTH;
    budget.enforce_alias_anchor_ratio = false;
    options.budget = Some(budget);
    options.alias_limits.max_total_replayed_events += source.len();
    // OpenAPI asks for YAML 1.2, where `NO` is Norway.
    options.strict_booleans = true;
    options.non_finite_float_policy = serde_saphyr::NonFiniteFloatPolicy::AsString;
    options.with_snippet = false;
    serde_saphyr::from_str_with_options(source, options)
        .map_err(|error| anyhow!("it cannot be read as YAML: {}", excerpt(&error.to_string(), 300)))
}

impl ApiOperation<'_> {
    pub(super) fn id(&self) -> Option<&str> {
        text(self.fields, "operationId")
    }

    pub(super) fn tags(&self) -> impl Iterator<Item = &str> {
        list(self.fields, "tags").iter().take(32).filter_map(Value::as_str)
    }
}
