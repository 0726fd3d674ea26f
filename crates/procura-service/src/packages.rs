//! Making a dispute package: record that it is being made, add that record to the log, and copy from each chain up
//! to it what the package needs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use procura_evidence::{BankDetails, BankKeys, KeyPurpose, PackageBuilder};
use procura_formats::log::{Checkpoint, Inclusion};
use procura_rules::dispute::{DisputedOperations, Export, PackageSubject};
use procura_rules::grant::Grant;
use procura_rules::operation::Operation;
use procura_rules::proof::CredentialIssuer;
use procura_rules::record::{Event, Initiator};
use procura_rules::regulation_e::Calendar;
use procura_rules::staff::StaffAction;
use procura_rules::{CustomerId, GrantId, Name, OperationId, PackageId};
use procura_store::Store;
use tokio::sync::Semaphore;

use crate::agents::RegistryCache;
use crate::clock::Clock;
use crate::config::Config;
use crate::disputes::{disputed, disputes_of};
use crate::error::{ServiceError, StaffError, StartError};
use crate::keys::{KeySigner, Keys};
use crate::operations::Operations;
use crate::proofs::credential_issuers;
use crate::records::{PAGE_SIZE, RecordFilter, Records, TransparencyLog, Witnesses, log_damaged};

/// Each package is made in memory, so further ones wait their turn.
pub(crate) const MAX_PACKAGES_AT_ONCE: usize = 2;
const MAX_WAIT: Duration = Duration::from_secs(30);
const MAX_SESSION_GRANTS: u32 = 50;
/// How many of a grant's latest operations the bank is asked about. The report marks any others.
const MAX_REFRESHED: u32 = 1000;
const PROOFS_AT_ONCE: usize = 200;

/// What a package is to be about.
pub enum PackageScope {
    /// These operations, which must be one customer's, or one application.
    Operations(BTreeSet<OperationId>),
    /// A PAP session, by its `sid`. Agents choose that, so it may take the grant to say which session is meant.
    Session(String, Option<GrantId>),
    /// All that was done under one grant.
    Grant(GrantId),
}

/// A finished dispute package.
pub struct Package {
    /// The signed archive, which can be verified offline.
    pub zip: Vec<u8>,
    /// The HTML report, which is in the archive too.
    pub report: Vec<u8>,
    /// Whether the zip holds records of format 1 that name staff. The report never does.
    pub names_staff: bool,
}

/// Whether a package holds the customer's identity credentials, in the clear.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IdentityDisclosure {
    /// The credentials are in it, so that a resolver can verify them.
    Included,
    /// The credentials are left out.
    Withheld,
}

/// What a package will hold.
struct PackageContents {
    /// `None` for an application.
    customer: Option<CustomerId>,
    subject: PackageSubject,
    grants: BTreeSet<GrantId>,
    /// The operations that it is about, and any others that its Regulation E analysis counts.
    operations: Vec<Operation>,
}

/// Makes dispute packages.
pub struct Packages {
    pub(crate) store: Store,
    pub(crate) clock: Clock,
    pub(crate) registry: Arc<RegistryCache>,
    pub(crate) keys: Arc<Keys>,
    pub(crate) signer: KeySigner,
    pub(crate) records: Arc<Records>,
    pub(crate) log: Arc<TransparencyLog>,
    pub(crate) witnesses: Arc<Witnesses>,
    pub(crate) operations: Arc<Operations>,
    pub(crate) at_once: Semaphore,
    pub(crate) bank_name: String,
    pub(crate) calendar: Option<Calendar>,
}

impl Packages {
    /// The bank's public keys and the issuers' roots, which are all that an outsider needs in order to verify a
    /// package.
    pub fn keys_file(&self) -> BankKeys {
        keys_file(&self.keys, self.registry.rules().issuers.clone())
    }

    /// Makes a package with everything in it, as staff get it.
    pub async fn export(&self, who: &Initiator, scope: PackageScope) -> Result<Package, StaffError> {
        // This future is large, and unless it is boxed it makes every caller's future as large.
        Box::pin(self.export_with(who, scope, IdentityDisclosure::Included)).await
    }

    /// Makes a package, with or without the customer's identity credentials, and records that it was made.
    pub async fn export_with(
        &self,
        who: &Initiator,
        scope: PackageScope,
        identity: IdentityDisclosure,
    ) -> Result<Package, StaffError> {
        let PackageContents { customer, subject, grants, operations } =
            self.with_disputes(self.resolve(scope).await?).await?;
        let export = Export {
            id: PackageId::random(),
            subject,
            grants,
            status_confirmed: Some(self.operations.refresh_statuses(operations).await?),
            withholds_identity: identity == IdentityDisclosure::Withheld,
        };
        let bank_details = BankDetails {
            bank: self.bank_name.clone(),
            origin: self.registry.rules().origin.clone(),
            regulation_e: self.calendar.clone(),
        };
        let mut builder = PackageBuilder::new(
            bank_details,
            customer.clone(),
            export.clone(),
            self.registry.rules().seal.clone(),
        );

        let turn = tokio::time::timeout(MAX_WAIT, self.at_once.acquire()).await.ok().and_then(Result::ok);
        let _turn = turn.ok_or("Too many packages are being made just now. Try again in a minute.")?;

        let mut tx = self.store.begin_shared(customer.as_ref()).await?;
        let now = self.clock.now();
        let package = export.id.clone();
        let staff_action = match (&export.subject, customer.clone()) {
            (PackageSubject::Application(id), _) => {
                Some(StaffAction::ExportedApplication { package, application: id.clone() })
            }
            (_, customer) => customer.map(|customer| StaffAction::Exported { package, customer }),
        };
        if let Some(staff_action) = staff_action.filter(|_| *who != Initiator::Customer) {
            tx.record(&who.record_of_staff_action(staff_action, now))?;
        }
        for chain in builder.chains() {
            tx.record(&who.record_of(Event::Export(export.clone()), chain.clone(), customer.as_ref(), now))?;
        }
        tx.write_records().await?;
        let mut heads = Vec::new();
        for chain in builder.chains() {
            heads.push((tx.head(&chain).await?.length, chain));
        }
        tx.commit().await?;

        let filter = if builder.surveys_routine_records() { RecordFilter::All } else { RecordFilter::Core };
        for (last, chain) in &heads {
            let mut pages = self.records.pages(chain, filter, *last);
            while let Some(records) = pages.next().await? {
                records.iter().try_for_each(|record| builder.survey(chain, record))?;
            }
        }
        for (_, chain) in &heads {
            for numbers in builder.selected(chain).chunks(PAGE_SIZE as usize) {
                let records = self.store.read().await?.records_numbered(chain, numbers).await?;
                records.into_iter().try_for_each(|record| builder.add(chain, record))?;
            }
        }
        // A package that is signed with a key which has just been retired would never verify.
        if let Err(error) = self.keys.reload(self.clock.now()) {
            tracing::error!(%error, "the keys stay as they were");
        }
        let checkpoint = self.prove(&mut builder).await?;

        let keys = self.keys_file();
        let key = self.signer.key(KeyPurpose::Package)?;
        let finish = move || {
            let names_staff = builder.names_staff();
            let mut members = builder.finish(&checkpoint, &keys, &key)?;
            Ok(Package {
                names_staff,
                zip: members.zip()?,
                report: members.0.remove(procura_evidence::REPORT).unwrap_or_default(),
            })
        };
        // Finishing checks every signature in the chains, which must not hold up the calls on this thread.
        tokio::task::spawn_blocking(finish)
            .await
            .map_err(|_| ServiceError::TaskFailed { id: export.id.to_string() })?
    }

    async fn resolve(&self, scope: PackageScope) -> Result<PackageContents, StaffError> {
        let (subject, grants): (_, Vec<Grant>) = match scope {
            PackageScope::Operations(ids) => {
                if let Some(id) = ids.first().filter(|_| ids.len() == 1)
                    && self.store.read().await?.application(id).await?.is_some()
                {
                    let subject = PackageSubject::Application(id.clone());
                    return Ok(PackageContents {
                        customer: None,
                        subject,
                        grants: BTreeSet::new(),
                        operations: Vec::new(),
                    });
                }
                let operations = self.records.operations(&ids).await?;
                let DisputedOperations { customer, grants, .. } = DisputedOperations::of(&operations)?;
                return Ok(PackageContents {
                    customer: Some(customer),
                    subject: PackageSubject::Operations(ids),
                    grants,
                    operations,
                });
            }
            PackageScope::Session(sid, only) => {
                let grants =
                    self.store.read().await?.session_grants(&sid, only.as_ref(), MAX_SESSION_GRANTS).await?;
                (PackageSubject::Session(sid), grants)
            }
            PackageScope::Grant(id) => (
                PackageSubject::Grant,
                self.store.read().await?.grant(&id).await?.map(|(grant, _)| grant).into_iter().collect(),
            ),
        };
        let unknown = "There is no such grant or session, or its records have been erased. `procura customer report` lists a customer's.";
        let first = grants.first().ok_or_else(|| StaffError::NotFound(unknown.to_owned()))?;
        if grants
            .iter()
            .any(|grant| (&grant.customer, grant.agent.key()) != (&first.customer, first.agent.key()))
        {
            return Err(StaffError::Refused(
                "More than one customer or agent has a session of that id. Name the grant too.".to_owned(),
            ));
        }
        let mut operations = Vec::new();
        for grant in &grants {
            operations.extend(self.store.read().await?.latest_operations(&grant.id, MAX_REFRESHED).await?);
        }
        Ok(PackageContents {
            customer: Some(first.customer.clone()),
            subject,
            grants: grants.iter().map(|grant| grant.id.clone()).collect(),
            operations,
        })
    }

    /// Adds the rest of each dispute over its operations, since liability is for a series of payments and not for each.
    async fn with_disputes(&self, mut contents: PackageContents) -> Result<PackageContents, StaffError> {
        let Some(customer) = &contents.customer else { return Ok(contents) };
        let mut store = self.store.read().await?;
        let own: BTreeSet<_> = contents.operations.iter().map(|operation| operation.id().clone()).collect();
        let disputes = disputes_of(&mut store, customer).await?;
        let cases: Vec<_> =
            disputes.iter().filter(|case| !case.dispute.operations.is_disjoint(&own)).collect();
        for case in cases {
            let mut others = disputed(&mut store, &case.dispute).await?;
            others.retain(|operation| !own.contains(operation.id()));
            contents.operations.extend(others);
            contents.grants.extend(case.grants.clone());
        }
        Ok(contents)
    }

    /// Adds the inclusion proofs and the witnesses' cosignatures, and returns the checkpoint that they lead to.
    async fn prove(&self, builder: &mut PackageBuilder) -> Result<Checkpoint, StaffError> {
        let unproved = builder.to_prove();
        let mut leaves = Vec::new();
        for of_one_chain in unproved.chunk_by(|(one, _), (other, _)| one == other) {
            let Some((chain, _)) = of_one_chain.first() else { continue };
            let numbers = Vec::from_iter(of_one_chain.iter().map(|(_, number)| *number));
            leaves.extend(self.log.positions(chain, &numbers).await?);
        }
        self.witnesses.ask_all().await;
        let to_date = unproved.iter().zip(&leaves).filter(|(record, _)| builder.needs_date(record));
        let cosigned = self.witnesses.first_to_have(&to_date.map(|(_, leaf)| *leaf).collect()).await?;
        let checkpoint = self.log.current_checkpoint().await?;
        builder.add_witnessed(&self.witnesses.with_proofs(cosigned, &checkpoint).await?)?;
        for (chunk, leaves) in unproved.chunks(PROOFS_AT_ONCE).zip(leaves.chunks(PROOFS_AT_ONCE)) {
            let tree = self.log.tree(&checkpoint, leaves).await?;
            for ((chain, number), &index) in chunk.iter().zip(leaves) {
                let proof = Inclusion { index, path: tree.prove_inclusion(index).map_err(log_damaged)? };
                builder.prove(chain, *number, &proof, &checkpoint)?;
            }
        }
        Ok(checkpoint)
    }
}

/// As [`Packages::keys_file`], for a command that does not open the store.
pub fn read_keys_file(config: &Config, now: Timestamp) -> Result<BankKeys, StartError> {
    Ok(keys_file(&Keys::open(config, now)?, credential_issuers(config)?))
}

fn keys_file(keys: &Keys, issuers: BTreeMap<Name, CredentialIssuer>) -> BankKeys {
    let issuers = issuers.into_iter().map(|(name, issuer)| (name, issuer.roots)).collect();
    BankKeys { issuers, ..keys.public(&KeyPurpose::ALL) }
}
