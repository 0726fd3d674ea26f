//! A read that an agent asked for, and the part of its reply that the agent may see.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::{Bank, Facts, Fault, Work, fetch_page, gather, misfit};
use crate::catalog::Action;
use crate::decide::{Arguments, Note};
use crate::grant::Grant;
use crate::{Answer, Name, Refusal, Rules};

#[derive(Debug)]
pub struct Read<'r> {
    pub(crate) rules: &'r Rules,
    pub(crate) name: &'r Name,
    pub(crate) action: &'r Action,
    pub(crate) arguments: Arguments,
    /// `None` for a public action.
    pub(crate) reader: Option<(Arc<Grant>, Facts)>,
    pub(crate) note: Note,
}

impl Work for Read<'_> {
    type Output = Result<Map<String, Value>, Box<Answer>>;

    async fn run(self, bank: &impl Bank) -> Self::Output {
        self.read(bank).await.map_err(|refusal| Box::new(self.note.withheld(refusal)))
    }
}

impl Read<'_> {
    async fn read(&self, bank: &impl Bank) -> Result<Map<String, Value>, Refusal> {
        let (request, amounts) = (&self.action.request, self.rules.catalog.amounts(self.action));
        let grant = self.reader.as_ref().map(|(grant, _)| &**grant);
        let values = self.arguments.for_bank(amounts, grant);
        let (pages, next) = match &self.reader {
            Some((_, facts)) if request.is_for_each_owner() => {
                (gather(bank, request, &values, facts.customer.owners()).await?, None)
            }
            _ => {
                let page = fetch_page(bank, request, &values).await?;
                page.map(|page| (vec![page.body], page.next)).unwrap_or_default()
            }
        };

        let mut result = Map::new();
        for mut page in pages {
            if let (Some((grant, facts)), Some(ownership)) = (&self.reader, self.action.ownership())
                && !facts.keep_own(bank, grant, ownership, &mut page)
            {
                return Err(Fault::Missing.into());
            }
            let Some(Value::Object(shown)) = self.action.response.show(&page, amounts) else {
                return Err(
                    misfit(bank, &format!("the reply to {} does not fit its `response`", self.name)).into()
                );
            };
            merge(&mut result, shown);
        }
        if self.action.is_paged() {
            let sealed = next.and_then(|cursor| self.arguments.seal_cursor(self.rules, &cursor));
            result.insert("next_cursor".to_owned(), sealed.into());
        }
        Ok(result)
    }
}

/// Joins the lists of several pages. A joint account may be listed under two owners.
fn merge(into: &mut Map<String, Value>, page: Map<String, Value>) {
    if into.is_empty() {
        *into = page;
        return;
    }
    for (key, value) in page {
        match (into.entry(key).or_insert(Value::Null), value) {
            (Value::Array(rows), Value::Array(mut more)) => {
                let seen: HashSet<&Value> = rows.iter().collect();
                more.retain(|row| !seen.contains(row));
                rows.append(&mut more);
            }
            (Value::Object(members), Value::Object(more)) => merge(members, more),
            (slot @ Value::Null, value) => *slot = value,
            _ => {}
        }
    }
}
