//! The requests that wait for a second person.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use procura_rules::agent::AgentName;
use procura_rules::staff::{GuardedChange, WaitingRequest};
use procura_rules::{CustomerId, OperationId, StaffRequestId};
use serde::Serialize;

use super::{Page, PageRequest, StaffViews};
use crate::error::StaffError;

/// One page of the requests that wait, oldest first.
#[derive(Debug, Serialize)]
pub struct RequestList {
    /// The requests on this page.
    pub requests: Vec<RequestRow>,
    /// Where this page is in the list.
    #[serde(flatten)]
    pub page: Page,
}

/// A request, as its second person sees it.
#[derive(Debug, Serialize)]
pub struct RequestRow {
    /// The request's id.
    pub id: StaffRequestId,
    /// The action's name in the API.
    pub action: &'static str,
    /// What approving it does, with every value.
    pub what: String,
    /// What that would replace, as it was when they asked.
    pub present: Option<String>,
    /// The agent that it concerns.
    pub agent: Option<AgentName>,
    /// The customer whom it concerns.
    pub customer: Option<CustomerId>,
    /// The operation that it concerns.
    pub operation: Option<OperationId>,
    /// Who asked, as the journal names them.
    pub asked_by: String,
    /// Why they asked.
    pub reason: String,
    /// When they asked.
    pub asked_at: Timestamp,
    /// From when it can no longer be answered.
    pub lapses_at: Timestamp,
    /// Whether it is known already that it can no longer be approved.
    pub is_outdated: bool,
    /// The request itself, which says who may answer it.
    #[serde(skip)]
    pub request: WaitingRequest,
}

impl StaffViews {
    /// The requests that wait for a second person.
    pub async fn requests(&self, page: PageRequest) -> Result<RequestList, StaffError> {
        let (requests, page) = page.cut(self.store.read().await?.staff_requests(self.clock.now()).await?, 0);
        let zone = self.zone();
        let requests = requests.into_iter().map(|request| RequestRow::of(request, &zone)).collect();
        Ok(RequestList { requests, page })
    }
}

impl RequestRow {
    fn of(request: WaitingRequest, zone: &TimeZone) -> Self {
        let change = &request.change;
        Self {
            id: request.id.clone(),
            action: change.action(),
            what: change.describe(zone),
            present: request.present.clone(),
            agent: if let GuardedChange::Registry(change) = change { change.agent() } else { None },
            customer: change.customer().cloned(),
            operation: change.operation().cloned(),
            asked_by: request.asked_by.to_string(),
            reason: request.reason.clone(),
            asked_at: request.asked_at,
            lapses_at: request.lapses_at,
            is_outdated: request.is_outdated,
            request,
        }
    }
}
