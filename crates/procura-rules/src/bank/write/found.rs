//! Picking out of a status look-up's reply the rows that are about one operation.

use std::sync::Arc;

use http::HeaderMap;
use jiff::Timestamp;
use serde_json::Value;

use super::{BankOutcome, ReplyFormat, StatusLookup};
use crate::bank::fetch::{MAX_PAGES, ReadFailure, lacks, read_reply, reshape, unfit};
use crate::bank::{BankApi, BankReply};
use crate::catalog::{BankRequest, Catalog, Field, RequestStamp, RequestTemplate, SlotValues, has_more};
use crate::{Name, OperationId, Rules};

const WHAT: &str = "`outcome.find`";

/// Builds the requests of one operation's status look-up, as today's catalog has it.
#[derive(Debug)]
pub(crate) struct FindRequests {
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) action: Name,
    pub(crate) values: SlotValues,
    /// `{today}` in a look-up's URL is the day on which the write was first sent, since that is the day to search.
    pub(crate) first_sent: RequestStamp,
    /// The request for the first page, in the form in which an operation keeps it.
    pub(crate) kept: BankRequest,
}

impl FindRequests {
    /// The requests that find the write `id` of the action `name`. `values` has what else their slots can name. `None` if
    /// the action has no `outcome.find`, or that needs a reference which is not known.
    pub(crate) fn of(
        rules: &Rules,
        name: &Name,
        id: &OperationId,
        reference: Option<&str>,
        mut values: SlotValues,
        first_sent_at: Timestamp,
    ) -> Option<Self> {
        let (_, action) = rules.catalog.action(name.as_str())?;
        let find = action.outcome.as_ref()?.find.as_ref();
        let find = find.filter(|find| {
            reference.is_some() || find.key.is_some() && !find.request.uses("operation.reference")
        })?;
        values.set("operation.key", id.as_str());
        values.set("operation.uuid", id.uuid());
        values.set("operation.reference", reference);
        let first_sent = rules.stamp(first_sent_at);
        // This request is stored and compared, so it must come out the same each time.
        let kept = find.request.fill(&values, &first_sent.clone().with_id(id.uuid()))?;
        Some(Self { catalog: Arc::clone(&rules.catalog), action: name.clone(), values, first_sent, kept })
    }

    pub(crate) fn template(&self) -> Option<&RequestTemplate> {
        let (_, action) = self.catalog.action(self.action.as_str())?;
        Some(&action.outcome.as_ref()?.find.as_ref()?.request)
    }
}

impl StatusLookup {
    /// What each of the operation's rows says. Only today's catalog can ask for the pages after the first.
    pub(super) async fn read_rows(
        &self,
        bank: &impl BankApi,
        format: &ReplyFormat,
        kept: &BankRequest,
    ) -> Result<Vec<BankOutcome>, ReadFailure> {
        let today = self.today.as_ref().filter(|today| today.kept == *kept);
        let template = today.and_then(FindRequests::template);
        let mut values = today.map(|today| today.values.clone()).unwrap_or_default();
        let mut rows = Vec::new();
        for _ in 0..MAX_PAGES {
            let renewed = template.zip(today).and_then(|(template, today)| {
                Some(template.restamp(template.fill(&values, &today.first_sent)?, &bank.stamp()))
            });
            let reply = bank.send(renewed.as_ref().unwrap_or(kept)).await;
            let headers = if let BankReply::Answered { headers, .. } = &reply {
                headers.clone()
            } else {
                HeaderMap::new()
            };
            let sent = read_reply(bank, WHAT, &format.find_rules, reply)?;
            let next = match template.and_then(|template| template.next_page.as_ref()) {
                Some(next_page) => next_page.cursor(&values, &headers, &sent),
                None if has_more(&headers, &sent) => {
                    Err("says that there is more, and its request has no `next_page`".to_owned())
                }
                None => Ok(None),
            };
            rows.extend(format.read_page(bank, sent, self)?);
            match next {
                // A write that was sent again may have a row on any page.
                Ok(Some(cursor)) if rows.is_empty() || self.was_resent => values.set("cursor", cursor),
                Err(problem) if rows.is_empty() => return Err(unfit(bank, WHAT, &problem)),
                _ => return Ok(rows),
            }
        }
        Err(unfit(bank, WHAT, "runs past 20 pages"))
    }
}

impl ReplyFormat {
    fn read_page(
        &self,
        bank: &impl BankApi,
        sent: Value,
        lookup: &StatusLookup,
    ) -> Result<Vec<BankOutcome>, ReadFailure> {
        let reply = reshape(bank, WHAT, &self.find_rules, sent)?;
        if let Some(rows) = self.rows.as_ref().filter(|rows| rows.lists() == 0 && rows.get(&reply).is_none())
        {
            return Err(lacks(bank, WHAT, [rows]));
        }
        let read = |row: &Value| {
            let row = self.as_reply(row);
            let shared = if lookup.is_shown_to_agent { self.own_members(&row) } else { row.clone() };
            self.read(bank, &lookup.action, &row, &shared, None).or_reference(lookup.reference.clone())
        };
        Ok(self.rows_about(&reply, lookup).into_iter().map(read).collect())
    }

    fn rows_about<'v>(&self, reply: &'v Value, lookup: &StatusLookup) -> Vec<&'v Value> {
        let mut rows = self.rows.as_ref().map_or_else(|| vec![reply], |rows| rows.all(reply));
        if self.finds_one_record && self.reference.is_none() && self.key.is_none() {
            return rows;
        }
        let has_reference = |row: &Value| {
            let theirs =
                self.reference.as_ref().and_then(|field| Some(field.text(&self.as_reply(row))?.into_owned()));
            theirs.is_some() && theirs == lookup.reference
        };
        // After a resend, the reference may be that of a duplicate, and the payment be another row under the same key.
        let takes_key = lookup.was_resent || !rows.iter().any(|row| has_reference(row));
        // Some APIs give a UUID back in capitals.
        let has_key = |row: &Value| {
            let theirs = self.key.as_ref().and_then(|field| field.text(row));
            theirs.is_some_and(|theirs| {
                lookup.keys.iter().any(|ours| *ours == theirs)
                    || theirs.eq_ignore_ascii_case(&lookup.operation.uuid())
            })
        };
        rows.retain(|row| has_reference(row) || takes_key && has_key(row));
        rows
    }

    /// A row without the objects and lists in it, other than its envelope. A look-up runs long after the sign-in
    /// asked, and may outlive it, so nothing is at hand to tell which accounts those may be of.
    fn own_members(&self, row: &Value) -> Value {
        fn keep(value: &Value, envelope: &[&str]) -> Value {
            let members = value.as_object().into_iter().flatten().filter_map(|(name, member)| {
                let kept = match envelope.split_first() {
                    Some((outer, inner)) if outer == name && member.is_object() => keep(member, inner),
                    _ if member.is_object() || member.is_array() => return None,
                    _ => member.clone(),
                };
                Some((name.clone(), kept))
            });
            members.collect()
        }
        let path = self.reference.as_ref().or(self.status.as_ref()).map(Field::to_string).unwrap_or_default();
        keep(row, &path.split('.').collect::<Vec<_>>())
    }

    /// The outcome's fields are paths into the write's reply, which may have an envelope that a row lacks.
    fn as_reply(&self, row: &Value) -> Value {
        let mut fields =
            self.reference.iter().chain(&self.status).chain(self.rejected.iter().map(|test| &test.field));
        fields.find_map(|field| field.around(row)).unwrap_or_else(|| row.clone())
    }
}
