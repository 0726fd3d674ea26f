//! What a path and its query ask to see. Pages and the API have the same ones.

use axum::response::Response;
use procura_rules::record::Initiator;
use procura_rules::staff::{Role, Staff};
use procura_rules::{DisputeId, GrantId, OperationId};
use procura_service::error::StaffError;
use procura_service::packages::PackageScope;
use procura_service::params::Params;
use procura_service::staff::views::{
    AgentDetails, AgentList, ApplicationDetails, ApplicationList, ConversationDetails, ConversationList,
    CustomerDetails, DisputeDetails, DisputeList, GrantDetails, GrantList, OperationDetails, OperationList,
    Overview, RequestList, Search, SearchResults, Timeline,
};
use serde::{Deserialize, Serialize};

use super::list_query;
use crate::html::download::{PackagePart, as_attachment};
use crate::state::Gateway;

/// One of the things that staff can look at, as a page or as JSON.
#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum StaffView {
    Overview(Box<Overview>),
    /// The results of a search.
    Found(SearchResults),
    Customer(CustomerDetails),
    Grant(Box<GrantDetails>),
    Operation(OperationDetails),
    Dispute(Box<DisputeDetails>),
    Disputes(DisputeList),
    Operations(OperationList),
    Grants(GrantList),
    Agents(AgentList),
    Agent(AgentDetails),
    Conversations(ConversationList),
    Conversation(Box<ConversationDetails>),
    Applications(ApplicationList),
    Application(Box<ApplicationDetails>),
    /// What staff have done and viewed.
    Journal(Timeline),
    /// What waits for a second person.
    Requests(RequestList),
    /// A change that needs a second person, and so a reason. No path leads here: it is the answer to a form.
    Ask(String),
}

fn required<T: TryFrom<String, Error = &'static str>>(params: &Params, name: &str) -> Result<T, StaffError> {
    let text = params.get(name).ok_or_else(|| StaffError::Refused(format!("Give `{name}`.")))?;
    text.trim().to_owned().try_into().map_err(|why| StaffError::Refused(format!("`{name}`: {why}.")))
}

impl StaffView {
    pub(super) async fn of(
        gateway: &Gateway,
        who: &Initiator,
        name: &str,
        params: &Params,
    ) -> Result<Self, StaffError> {
        let before = params.get("before").and_then(|number| number.parse().ok());
        let views = &gateway.services.staff_views;
        Ok(match name {
            "overview" => Self::Overview(Box::new(views.overview().await?)),
            "find" => Self::Found(views.find(&search(params)?).await?),
            "customer" => Self::Customer(views.customer_details(who, required(params, "id")?, before).await?),
            "grant" => Self::Grant(Box::new(
                views
                    .grant_details(
                        who,
                        required(params, "id")?,
                        params.get("session").map(str::to_owned),
                        before,
                    )
                    .await?,
            )),
            "operation" => Self::Operation(views.operation_details(who, &required(params, "id")?).await?),
            "dispute" => Self::Dispute(Box::new(views.dispute_details(who, &required(params, "id")?).await?)),
            "disputes" => Self::Disputes(views.disputes(list_query::disputes(params)?).await?),
            "operations" => Self::Operations(views.operations(who, list_query::operations(params)?).await?),
            "grants" => Self::Grants(views.grants(who, list_query::grants(params)?).await?),
            "agents" => Self::Agents(views.agents(list_query::agents(params)?).await?),
            "agent" => Self::Agent(views.agent_details(required(params, "name")?, before).await?),
            "conversations" => {
                let state = list_query::value(params, "state")?.unwrap_or_default();
                let customer = list_query::value(params, "customer")?;
                Self::Conversations(views.conversations(state, customer, list_query::page(params)?).await?)
            }
            "conversation" => Self::Conversation(Box::new(
                views.conversation_details(who, &required(params, "id")?, before).await?,
            )),
            "applications" => {
                let status = list_query::value(params, "status")?;
                let customer = list_query::value(params, "customer")?;
                Self::Applications(views.applications(status, customer, list_query::page(params)?).await?)
            }
            "application" => Self::Application(Box::new(
                views.application_details(who, &required(params, "id")?, before).await?,
            )),
            "requests" => Self::Requests(views.requests(list_query::page(params)?).await?),
            "journal" => Self::Journal(views.journal(before).await?),
            _ => return Err(StaffError::NotFound("The back office has no such path.".to_owned())),
        })
    }
}

fn search(params: &Params) -> Result<Search, StaffError> {
    if params.get("account").is_none() {
        return Ok(Search::Text(params.get("q").unwrap_or_default().to_owned()));
    }
    let date = params
        .get("date")
        .and_then(|date| date.trim().parse().ok())
        .ok_or("Give the statement's `date`, such as 2027-03-05.")?;
    Ok(Search::Statement {
        account: required(params, "account")?,
        amount: params.get("amount").unwrap_or_default().to_owned(),
        date,
    })
}

/// What staff want a dispute package of, and which part of it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PackageRequest {
    #[serde(default)]
    operations: Vec<OperationId>,
    dispute: Option<DisputeId>,
    grant: Option<GrantId>,
    session: Option<String>,
    #[serde(default)]
    part: PackagePart,
}

impl PackageRequest {
    /// What tells this download from others. An agent chooses its session's id, so that stays out of a file's name.
    fn file_name_suffix(&self) -> String {
        match (self, self.operations.as_slice()) {
            (Self { dispute: Some(id), .. }, _) => format!("-{id}"),
            (Self { session: Some(_), grant: Some(id), .. }, _) => format!("-{id}-session"),
            (Self { session: Some(_), .. }, _) => "-session".to_owned(),
            (Self { grant: Some(id), .. }, _) => format!("-{id}"),
            (_, []) => String::new(),
            (_, [id]) => format!("-{id}"),
            (_, [id, others @ ..]) => format!("-{id}-and-{}-more", others.len()),
        }
    }

    /// A package holds the customer's identity in the clear, so a viewer gets none.
    pub(super) async fn answer(self, gateway: &Gateway, staff: &Staff) -> Result<Response, StaffError> {
        let who = staff.has(Role::Disputes)?;
        let part = self.part;
        let suffix = self.file_name_suffix();
        let scope = match self {
            Self { dispute: Some(id), .. } => {
                PackageScope::Operations(gateway.services.disputes.find(&id).await?.operations)
            }
            Self { session: Some(sid), grant, .. } => PackageScope::Session(sid, grant),
            Self { grant: Some(grant), .. } => PackageScope::Grant(grant),
            Self { operations, .. } => PackageScope::Operations(operations.into_iter().collect()),
        };
        let _slot = gateway
            .node
            .rates
            .allow_package()
            .map_err(|busy| busy.description().to_owned())
            .map_err(StaffError::Refused)?;
        Ok(as_attachment(gateway.services.packages.export(who, scope).await?, part, &suffix))
    }
}
