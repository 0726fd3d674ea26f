//! The look-ups that say who a customer is, and what is theirs.

use serde::{Deserialize, Serialize};

use super::field::Field;
use super::field_test::FieldTest;
use super::ownership::{IdNames, Ownership};
use super::request::RequestTemplate;
use crate::Name;
use crate::source::Located;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct CustomerLookups {
    pub(crate) profile: ProfileLookup,
    pub(crate) accounts: ListLookup,
    /// For the page on which a customer sets up a mandate.
    pub(crate) payees: Option<ListLookup>,
    /// Lets the bank's fraud system refuse an operation.
    pub(crate) screen: Option<FraudScreen>,
    /// Tells the bank of a new passkey.
    pub(crate) notice: Option<NoticeRule>,
    pub(crate) credentials: Option<PasswordCheck>,
    /// Worked out from the whole catalog, once it is read.
    #[serde(skip)]
    pub(crate) id_names: IdNames,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "struct Profile")]
pub(crate) struct ProfileLookup {
    pub(crate) request: RequestTemplate,
    pub(crate) name: Field,
    /// These three say whose a credential must be.
    pub(crate) given_name: Option<Field>,
    pub(crate) family_name: Option<Field>,
    pub(crate) birth_date: Option<Field>,
    /// The ids under which the customer owns things. Without it, their own id is the only one.
    pub(crate) owners: Option<Field>,
    pub(crate) active: FieldTest,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "struct List")]
pub(crate) struct ListLookup {
    pub(crate) request: RequestTemplate,
    pub(crate) rows: Field,
    pub(crate) id: Field,
    pub(crate) name: Field,
    /// At most one of these three is given. They mean what they do in an action's `ownership`.
    pub(super) owner: Option<Field>,
    pub(super) customer_id: Option<Field>,
    pub(super) owner_id: Option<Field>,
    pub(crate) active: Option<FieldTest>,
}

impl ListLookup {
    /// What says of each row whose it is. Without it, the request is trusted to list only the customer's.
    pub(crate) fn ownership(&self) -> Option<Ownership> {
        let by_customer_id = self.customer_id.clone().map(Ownership::CustomerId);
        let by_owner_id = self.owner_id.clone().map(Ownership::OwnerId);
        by_customer_id.or(by_owner_id).or(self.owner.clone().map(Ownership::Owner))
    }
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "struct Screen")]
pub(crate) struct FraudScreen {
    pub(crate) request: RequestTemplate,
    pub(crate) allow: FieldTest,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "struct Notice")]
pub(crate) struct NoticeRule {
    pub(crate) request: RequestTemplate,
}

/// How the bank's API checks a customer's credentials, for Mediated Sign-In.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PasswordCheck {
    pub fields: Vec<CredentialField>,
    pub(crate) request: RequestTemplate,
    /// For an API that answers 2xx to wrong credentials too.
    pub(crate) accepted: Option<FieldTest>,
    pub(crate) customer: Field,
    pub(crate) second_step: Option<SecondStep>,
}

/// As `poppy.json` lists it.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CredentialField {
    pub name: Name,
    label: String,
    pub secret: bool,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SecondStep {
    /// A reply with this field asks for a one-time code.
    pub(crate) id: Field,
    pub(crate) sent_to: Field,
    pub(crate) request: RequestTemplate,
}

/// Says whether an identifier that an agent supplied is the customer's.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "struct Lookup")]
pub(crate) struct OwnershipLookup {
    pub(crate) request: RequestTemplate,
    /// Where the reply repeats the identifier, so that a loose match or another route cannot pass.
    pub(crate) id: Field,
    pub(crate) ownership: Located<Ownership>,
    /// As in an action.
    pub(super) spans_accounts: Option<bool>,
}
