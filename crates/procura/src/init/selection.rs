//! The options that pick operations from a document.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow, ensure};
use procura_rules::source::suggest_name;

use super::document::{ApiOperation, METHODS};
use super::toml_text::excerpt;

#[derive(clap::Args)]
pub(super) struct Selection {
    /// Draft the operation with this operationId. This, --tag and --path can be repeated, and add up
    #[arg(long = "operation", value_name = "ID", value_delimiter = ',', requires = "openapi")]
    ids: Vec<String>,
    /// Draft the operations with this tag
    #[arg(long = "tag", value_name = "TAG", requires = "openapi")]
    tags: Vec<String>,
    /// Draft the operations at this path and below it
    #[arg(long = "path", value_name = "PATH", requires = "openapi")]
    paths: Vec<String>,
    /// Of those, keep only the ones with this method
    #[arg(long = "method", value_name = "METHOD", value_delimiter = ',', requires = "openapi")]
    #[arg(value_parser = METHODS, ignore_case = true)]
    methods: Vec<String>,
}

impl Selection {
    pub(super) fn pick<'d>(&self, mut all: Vec<ApiOperation<'d>>) -> Result<Vec<ApiOperation<'d>>> {
        let missing = |what: &str, typed: &str, known: BTreeSet<&str>| {
            let fix = Some(suggest_name(typed, known, "")).filter(|fix| fix.starts_with("Did you mean"));
            let fix = fix.unwrap_or_else(|| "A draft of the whole document shows what there is".to_owned());
            anyhow!("no operation has the {what} `{typed}`, and nothing was written. {}", excerpt(&fix, 300))
        };
        if let Some(id) = self.ids.iter().find(|id| !all.iter().any(|each| each.id() == Some(id))) {
            return Err(missing("id", id, all.iter().filter_map(ApiOperation::id).collect()));
        }
        if let Some(tag) =
            self.tags.iter().find(|tag| !all.iter().flat_map(ApiOperation::tags).any(|has| has == *tag))
        {
            return Err(missing("tag", tag, all.iter().flat_map(ApiOperation::tags).collect()));
        }
        if let Some(path) = self.paths.iter().find(|path| !all.iter().any(|each| is_under(each, path))) {
            return Err(missing("path", path, all.iter().map(|each| each.path).collect()));
        }
        ensure!(!all.is_empty(), "there is no operation to draft under `paths`, and nothing was written");
        all.retain(|operation| self.takes(operation));
        ensure!(
            !all.is_empty(),
            "--method {} leaves no operation to draft, and nothing was written. Name another, or leave it out",
            self.methods.join(",")
        );
        Ok(all)
    }

    fn takes(&self, operation: &ApiOperation<'_>) -> bool {
        let is_named = self.ids.iter().any(|id| operation.id() == Some(id))
            || operation.tags().any(|has| self.tags.iter().any(|tag| tag == has))
            || self.paths.iter().any(|path| is_under(operation, path));
        let takes_all = self.ids.is_empty() && self.tags.is_empty() && self.paths.is_empty();
        let has_method = self.methods.iter().any(|method| method.eq_ignore_ascii_case(operation.method));
        (is_named || takes_all) && (has_method || self.methods.is_empty())
    }
}

fn is_under(operation: &ApiOperation<'_>, prefix: &str) -> bool {
    let rest = operation.path.strip_prefix(prefix.trim_end_matches('/'));
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}
