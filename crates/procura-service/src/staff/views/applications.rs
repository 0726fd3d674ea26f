//! The applications that have been signed. Staff see none before that, and never what an applicant typed.

use jiff::Timestamp;
use procura_rules::application::Application;
use procura_rules::operation::OperationStatus;
use procura_rules::proof::Identification;
use procura_rules::record::{Chain, Initiator};
use procura_rules::staff::StaffAction;
use procura_rules::{ClientId, CustomerId, OperationId};
use serde::Serialize;

use super::{Page, PageRequest, StaffViews, Timeline};
use crate::applications::signed_application;
use crate::error::StaffError;

/// One page of applications, newest first. It names no applicant.
#[derive(Debug, Serialize)]
pub struct ApplicationList {
    /// The applications on this page.
    pub applications: Vec<ApplicationRow>,
    /// Where this page is in the list.
    #[serde(flatten)]
    pub page: Page,
}

/// An application, as staff see it in a list.
#[derive(Debug, Serialize)]
pub struct ApplicationRow {
    /// The application's id, which the bank's API got as its idempotency key.
    pub id: OperationId,
    /// What was applied for, in the sentence that was signed.
    pub summary: String,
    /// Its status, in the word that agents get too.
    pub status: &'static str,
    /// How far it has got at the bank.
    pub settlement: Option<&'static str>,
    /// When it was signed.
    pub signed_at: Timestamp,
    /// The bank's own reference for it.
    pub reference: Option<String>,
    /// The applicant's id as a customer, once the bank has given one.
    pub customer: Option<CustomerId>,
    /// The agent that asked, if it proved who it is.
    pub client_id: Option<ClientId>,
    /// Whether its outcome is only what staff found.
    pub settled_by_staff: bool,
}

/// An application, with the record of who was identified.
#[derive(Debug, Serialize)]
pub struct ApplicationDetails {
    /// The application.
    #[serde(flatten)]
    pub row: ApplicationRow,
    /// Who applied, and how that was verified.
    pub identification: Option<Identification>,
    /// What its records say happened.
    pub timeline: Timeline,
}

impl ApplicationRow {
    fn of(application: &Application) -> Self {
        let receipt = application.receipt();
        Self {
            id: application.id.clone(),
            summary: application.summary.clone(),
            status: application.state.status().as_str(),
            settlement: receipt.and_then(|receipt| receipt.settlement).map(|stage| stage.as_str()),
            signed_at: application.signed_at,
            reference: application.reference.clone(),
            customer: application.customer.clone(),
            client_id: application.session.as_ref().map(|session| session.client.clone()),
            settled_by_staff: application.is_settled_by_staff,
        }
    }
}

impl StaffViews {
    /// The applications that match.
    pub async fn applications(
        &self,
        status: Option<OperationStatus>,
        customer: Option<CustomerId>,
        page: PageRequest,
    ) -> Result<ApplicationList, StaffError> {
        let found =
            self.store.read().await?.list_applications(status, customer.as_ref(), page.places()).await?;
        let applications = found.rows.iter().map(ApplicationRow::of).collect();
        Ok(ApplicationList { applications, page: page.of(found.total) })
    }

    /// One application. That it was looked at is recorded first.
    pub async fn application_details(
        &self,
        who: &Initiator,
        id: &OperationId,
        before: Option<i64>,
    ) -> Result<ApplicationDetails, StaffError> {
        let application = signed_application(&mut self.store.read().await?, id).await?;
        let action = StaffAction::ViewedApplication { application: id.clone() };
        self.store.record(&who.record_of_staff_action(action, self.clock.now())).await?;
        let mut timeline = self.timeline(&Chain::Application(id.clone()), before, |_| true).await?;
        // Each record names the application itself, which has no page as an operation.
        timeline.entries.iter_mut().for_each(|row| row.operation = None);
        Ok(ApplicationDetails {
            row: ApplicationRow::of(&application),
            identification: application.proof.identification(&self.keys.seal),
            timeline,
        })
    }
}
