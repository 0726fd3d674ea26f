//! What an agent did and was refused, as a list that its polling cannot bury.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use jiff::Timestamp;
use jiff::civil::Date;
use procura_rules::conversation::EventKind;
use procura_rules::grant::Grant;
use procura_rules::record::{CallKind, CallRecord, Event, RecordEntry};
use procura_rules::session::SessionLabel;
use procura_rules::{Code, Name, OperationId, Rules};
use procura_service::error::ServiceError;
use procura_service::params::Params;

use super::view::{OperationView, tone};
use crate::state::Gateway;

const ROWS_A_PAGE: usize = 50;
const CALLS_A_READ: u32 = 500;
/// One page looks through at most this many times [`CALLS_A_READ`] calls, and then links to the older ones.
const MAX_READS: usize = 20;

/// Which kind of call the customer wants to see.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Shown {
    All,
    Payments,
    Refusals,
}

/// The customer's choice of calls, from the page's query.
pub(super) struct ActivityFilter {
    pub(super) shown: Shown,
    /// The first and the last day, as they were typed.
    pub(super) from: String,
    pub(super) to: String,
    /// The record number that the page starts below.
    before: Option<i64>,
}

/// One page of an agent's calls.
#[derive(Default)]
pub(super) struct Activity {
    /// The calls by session, the latest first.
    pub(super) sessions: Vec<SessionView>,
    /// The query of the next page, unless this one reaches the oldest call.
    pub(super) older: Option<String>,
    /// Why the filter could not be used.
    pub(super) error: Option<&'static str>,
}

/// The calls that an agent made in one PAP session.
pub(super) struct SessionView {
    /// `None` where none of the calls shown has a session.
    pub(super) heading: Option<String>,
    pub(super) rows: Vec<ActivityRow>,
}

/// One call, or several that are alike and have nothing of note between them.
pub(super) struct ActivityRow {
    pub(super) call: CallView,
    pub(super) when: String,
    pub(super) count: u32,
    pub(super) first_when: String,
    session: Option<SessionLabel>,
}

/// What a call was, and what became of it.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct CallView {
    pub(super) what: String,
    pub(super) link: Option<String>,
    /// The words of a message, which may be the agent's.
    pub(super) quoted: Option<String>,
    pub(super) label: &'static str,
    pub(super) tone: &'static str,
    pub(super) detail: String,
    /// Whether it started something. Such a call always has a row of its own.
    is_new: bool,
    is_payment: bool,
    is_refusal: bool,
}

/// An operation that a call names.
enum NamedOperation {
    Known {
        action: Name,
        view: OperationView,
        is_payment: bool,
    },
    /// The call names none, or it has been erased.
    Absent,
    /// A damaged operation must not take down the page that has Disconnect. Recovery logs it.
    Damaged,
}

/// Turns a grant's records into rows. It reads each operation once, however often the agent asked about it.
struct RowBuilder<'a> {
    gateway: &'a Gateway,
    grant: &'a Grant,
    rules: Arc<Rules>,
    operations: BTreeMap<OperationId, NamedOperation>,
    rows: Vec<ActivityRow>,
}

impl Shown {
    /// Each choice, with its value in a query and its words.
    pub(super) const CHOICES: [(Self, &str, &str); 3] = [
        (Self::All, "all", "Everything"),
        (Self::Payments, "payments", "Payments"),
        (Self::Refusals, "refusals", "Refusals"),
    ];

    fn has(self, call: &CallView) -> bool {
        match self {
            Self::All => true,
            Self::Payments => call.is_payment,
            Self::Refusals => call.is_refusal,
        }
    }
}

impl ActivityFilter {
    pub(super) fn read(params: &Params) -> Self {
        let typed = |name: &str| params.get(name).unwrap_or_default().trim().to_owned();
        let chosen = Shown::CHOICES.into_iter().find(|(_, name, _)| params.get("show") == Some(name));
        Self {
            shown: chosen.map_or(Shown::All, |(shown, ..)| shown),
            from: typed("from"),
            to: typed("to"),
            before: params.get("before").and_then(|number| number.parse().ok()),
        }
    }

    /// The times at which the chosen days begin and end at the bank.
    fn period(&self, rules: &Rules) -> Result<(Timestamp, Option<Timestamp>), &'static str> {
        let day = |typed: &str| {
            let parsed = (!typed.is_empty()).then(|| typed.parse::<Date>());
            parsed.transpose().map_err(|_| "Write a date like 2027-03-31.")
        };
        let from = day(&self.from)?;
        let to = day(&self.to)?;
        if from.zip(to).is_some_and(|(from, to)| from > to) {
            return Err("The first day is after the last.");
        }
        let end = to.and_then(|day| day.tomorrow().ok()).map(|day| rules.start_of(day));
        Ok((from.map_or(Timestamp::MIN, |day| rules.start_of(day)), end))
    }

    fn query_before(&self, number: i64) -> String {
        let chosen = Shown::CHOICES.into_iter().filter(|(shown, ..)| *shown == self.shown);
        url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs(chosen.map(|(_, name, _)| ("show", name)))
            .extend_pairs([("from", &self.from), ("to", &self.to), ("before", &number.to_string())])
            .finish()
    }
}

impl Activity {
    pub(super) async fn read(
        gateway: &Gateway,
        grant: &Grant,
        filter: &ActivityFilter,
    ) -> Result<Self, ServiceError> {
        let grants = &gateway.services.grants;
        let rules = gateway.rules();
        let (start, end) = match filter.period(&rules) {
            Ok(period) => period,
            Err(error) => return Ok(Self { error: Some(error), ..Self::default() }),
        };
        let mut before = match (filter.before, end) {
            (Some(number), _) => number,
            (None, Some(end)) => grants.number_at(&grant.id, end).await?,
            (None, None) => i64::MAX,
        };
        let kind = if filter.shown == Shown::Payments { CallKind::Writes } else { CallKind::Any };
        let mut builder = RowBuilder { gateway, grant, rules, operations: BTreeMap::new(), rows: Vec::new() };
        for _ in 0..MAX_READS {
            let records = grants.calls(&grant.id, kind, before, CALLS_A_READ).await?;
            for record in &records {
                if let Some(entry) = record.entry().ok().flatten() {
                    if entry.at < start {
                        return Ok(builder.finish(None));
                    }
                    let call = builder.describe(&entry).await?.filter(|call| filter.shown.has(call));
                    if call.is_some_and(|call| !builder.add(call, &entry)) {
                        return Ok(builder.finish(Some(filter.query_before(before))));
                    }
                }
                before = record.number;
            }
            if u32::try_from(records.len()) != Ok(CALLS_A_READ) {
                return Ok(builder.finish(None));
            }
        }
        Ok(builder.finish(Some(filter.query_before(before))))
    }
}

impl RowBuilder<'_> {
    /// Counts a call in a row that is like it, or gives it one. False if that would take a row too many.
    fn add(&mut self, call: CallView, entry: &RecordEntry) -> bool {
        let when = self.rules.moment(entry.at);
        let session = entry.session.as_ref().map(|session| SessionLabel::of(&session.sid));
        let mut since_last_new = self.rows.iter_mut().rev().take_while(|row| !row.call.is_new);
        if let Some(alike) = since_last_new.find(|row| row.call == call && row.session == session) {
            alike.count = alike.count.saturating_add(1);
            alike.first_when = when;
        } else if self.rows.len() < ROWS_A_PAGE {
            self.rows.push(ActivityRow { call, first_when: when.clone(), when, count: 1, session });
        } else {
            return false;
        }
        true
    }

    fn finish(self, older: Option<String>) -> Activity {
        let has_sessions = self.rows.iter().any(|row| row.session.is_some());
        let heading = |label: &Option<SessionLabel>| match label {
            Some(label) => format!("Session {}", label.as_str()),
            None => "Outside any session".to_owned(),
        };
        let mut sessions: Vec<SessionView> = Vec::new();
        for row in self.rows {
            match sessions
                .iter_mut()
                .find(|known| known.rows.iter().all(|first| first.session == row.session))
            {
                Some(known) => known.rows.push(row),
                None => sessions.push(SessionView {
                    heading: has_sessions.then(|| heading(&row.session)),
                    rows: vec![row],
                }),
            }
        }
        Activity { sessions, older, error: None }
    }

    async fn describe(&mut self, entry: &RecordEntry) -> Result<Option<CallView>, ServiceError> {
        let rules = Arc::clone(&self.rules);
        let title = |action: &Option<Name>| {
            let tool = action.as_ref().and_then(|action| rules.catalog.tool(action.as_str()));
            tool.map_or("Another request", |tool| &tool.title)
        };
        Ok(match &entry.event {
            Event::Call(call) => {
                let operation = match &call.operation {
                    Some(id) => self.operation(id).await?,
                    None => &NamedOperation::Absent,
                };
                Some(CallView::of(call, title(&call.action), operation))
            }
            Event::Withheld { action, refused } => {
                Some(CallView::refused(title(action), "Nothing shown", *refused))
            }
            Event::Conversation { event, .. } => match &event.kind {
                EventKind::Message { message } => message.text.as_ref().map(|text| CallView {
                    quoted: Some(text.clone()),
                    is_new: true,
                    ..CallView::plain(&format!("{}:", message.writer()), "Message", "", "")
                }),
                _ => None,
            },
            _ => None,
        })
    }

    async fn operation(&mut self, id: &OperationId) -> Result<&NamedOperation, ServiceError> {
        let unread = match self.operations.entry(id.clone()) {
            Entry::Occupied(known) => return Ok(known.into_mut()),
            Entry::Vacant(unread) => unread,
        };
        Ok(unread.insert(match self.gateway.services.operations.own(&self.grant.customer, id).await {
            Err(error) if error.is_damaged_row() => NamedOperation::Damaged,
            read => read?.map_or(NamedOperation::Absent, |operation| NamedOperation::Known {
                action: operation.action().clone(),
                view: OperationView::of(&self.rules, &operation, self.gateway.now()),
                is_payment: operation.revision().terms.payment.is_some(),
            }),
        }))
    }
}

impl CallView {
    fn plain(what: &str, label: &'static str, tone: &'static str, detail: &str) -> Self {
        Self {
            what: what.to_owned(),
            link: None,
            quoted: None,
            label,
            tone,
            detail: detail.to_owned(),
            is_new: false,
            is_payment: false,
            is_refusal: false,
        }
    }

    fn refused(what: &str, label: &'static str, code: Code) -> Self {
        Self { is_refusal: true, ..Self::plain(what, label, tone::STOP, code.plainly()) }
    }

    fn of(call: &CallRecord, title: &str, operation: &NamedOperation) -> Self {
        match (operation, call.refused) {
            (NamedOperation::Known { action, view, is_payment }, refused) => {
                let OperationView { summary, path, label, tone, detail, .. } = view;
                let row = if !call.repeat && Some(action) == call.action.as_ref() {
                    let is_refusal = view.has_failed;
                    Self {
                        is_new: true,
                        is_payment: *is_payment,
                        is_refusal,
                        ..Self::plain(summary, label, tone, detail)
                    }
                } else if refused.is_none() && call.writes && !call.repeat {
                    Self { is_new: true, ..Self::plain(&format!("{title}: {summary}"), "Done", "", "") }
                } else {
                    Self::plain("Checked on an earlier request", "Nothing new", "", "")
                };
                Self { link: Some(path.clone()), ..row }
            }
            (NamedOperation::Damaged, _) => {
                let detail = "We cannot show what became of this. Please contact us.";
                Self {
                    is_payment: call.amount().is_some(),
                    ..Self::plain(title, "Not known", tone::WAIT, detail)
                }
            }
            (NamedOperation::Absent, Some(code)) => {
                let amount = call.amount().map(|amount| format!(": {amount}")).unwrap_or_default();
                let payee = call.payee.as_ref().map(|payee| format!(" to {payee}")).unwrap_or_default();
                let row = Self::refused(&format!("{title}{amount}{payee}"), "Refused", code);
                let detail =
                    call.limit.as_ref().map_or(row.detail.clone(), |limit| format!("It was over {limit}."));
                Self { detail, is_payment: call.writes && call.amount().is_some(), ..row }
            }
            (NamedOperation::Absent, None) => Self::plain(title, "Allowed", tone::GOOD, ""),
        }
    }
}
