//! Who has had access to a customer's data, when, and on what basis.

use jiff::Timestamp;
use procura_rules::grant::Grant;
use procura_rules::record::{Actors, Chain, Event, Initiator, RecordEntry};
use procura_rules::{CustomerId, Name};

use super::{RecordFilter, Records, read};
use crate::error::StaffError;

/// One entry in the report of who has had access to a customer's data. A grant's terms come before the calls that were
/// made under them.
pub enum DataAccess<'a> {
    /// The customer connected an agent, or changed what it may do.
    Granted {
        /// When it happened.
        at: Timestamp,
        /// The grant, with the terms that it had then.
        grant: &'a Grant,
    },
    /// A call that was answered with the customer's data, or with the terms of an operation.
    Call {
        /// When it happened.
        at: Timestamp,
        /// The grant, with the terms that it had then.
        grant: &'a Grant,
        /// The catalog's action that was called.
        action: &'a Name,
        /// The id of the agent's PAP session, if it had one.
        session: Option<&'a str>,
    },
    /// An agent was disconnected.
    Ended {
        /// When it happened.
        at: Timestamp,
        /// The grant, with the terms that it had then.
        grant: &'a Grant,
    },
    /// A dispute package was made of the customer's records.
    Exported {
        /// When it happened.
        at: Timestamp,
        /// Who did it. Members of staff are not named.
        who: &'a Initiator,
    },
    /// Staff opened the customer's data in the back office.
    Viewed {
        /// When it happened.
        at: Timestamp,
        /// Who did it. Members of staff are not named.
        who: &'a Initiator,
    },
}

impl Records {
    /// The chains of a customer's records: one for each application and then each grant, oldest first, and last the
    /// customer's own.
    pub async fn chains_of(&self, customer: &CustomerId) -> Result<Vec<Chain>, StaffError> {
        let mut store = self.store.read().await?;
        let own = Chain::Customer(customer.clone());
        let grants = store.grants(customer).await?;
        let applications = store.applications_of(customer).await?;
        if grants.is_empty() && applications.is_empty() && store.head(&own).await?.length == 0 {
            return Err(StaffError::NotFound(format!("There is no record of the customer {customer}.")));
        }
        let applications = applications.into_iter().map(|application| Chain::Application(application.id));
        Ok(applications.chain(grants.into_iter().map(|grant| Chain::Grant(grant.id))).chain([own]).collect())
    }

    /// Calls `each` for every access to the customer's data, a chain at a time.
    pub async fn accesses<E: From<StaffError>>(
        &self,
        customer: &CustomerId,
        mut each: impl FnMut(DataAccess<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        for chain in self.chains_of(customer).await? {
            let mut pages = self.pages(&chain, RecordFilter::All, i64::MAX);
            let mut terms = None::<Box<Grant>>;
            while let Some(records) = pages.next().await? {
                for record in &records {
                    // The bank hands this report to the customer.
                    let Some(entry) = read(&chain, record)?.map(RecordEntry::without_staff_names) else {
                        continue;
                    };
                    let at = entry.at;
                    let session = entry.session.as_ref().map(|session| session.sid.as_str());
                    match (entry.event, &entry.actors, terms.as_deref()) {
                        (Event::Consent { grant, .. } | Event::MediatedSignIn { grant, .. }, ..) => {
                            each(DataAccess::Granted { at, grant: terms.insert(grant) })?;
                        }
                        (Event::Widened { terms: widening, .. }, _, Some(grant)) => {
                            let widened = Box::new(widening.applied_to(grant.clone()));
                            each(DataAccess::Granted { at, grant: terms.insert(widened) })?;
                        }
                        (Event::Narrowed { terms: narrowing, .. }, _, Some(grant)) => {
                            let narrowed = Box::new(narrowing.applied_to(grant.clone()));
                            each(DataAccess::Granted { at, grant: terms.insert(narrowed) })?;
                        }
                        (Event::Call(call), _, Some(grant))
                            if call.refused.is_none() || call.operation.is_some() =>
                        {
                            call.action.as_ref().map_or(Ok(()), |action| {
                                each(DataAccess::Call { at, grant, action, session })
                            })?;
                        }
                        (Event::Disconnect { .. }, _, Some(grant)) => each(DataAccess::Ended { at, grant })?,
                        (Event::Export(_), Actors::Office { who, chain: Chain::Customer(_), .. }, _) => {
                            each(DataAccess::Exported { at, who })?
                        }
                        (Event::Viewed, Actors::Office { who, .. }, _) => {
                            each(DataAccess::Viewed { at, who })?
                        }
                        _ => {}
                    }
                }
            }
        }
        Ok(())
    }
}
