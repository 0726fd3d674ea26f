//! The catalog: the scopes and actions that the bank declares, and how each maps to its API.
//!
//! A [`Catalog`] exists only once every check in the `review` module has passed. docs/reference/catalog.md
//! describes the file. Some types here set serde's `expecting`, so that the error for a value of the wrong
//! type does not change when the Rust type is renamed.

mod access_tools;
mod action;
mod amounts;
mod applicant;
mod argument;
mod bank_request;
mod conversation_tools;
mod customer;
mod dcql;
mod draft;
mod encoding;
mod excluded;
mod field;
mod field_test;
mod input;
mod json_template;
mod mandate_tools;
mod mdoc_request;
pub(crate) mod outcome;
mod ownership;
mod paging;
mod request;
mod requirement;
mod reshape;
mod response;
mod review;
mod stamp;
mod template;
mod tool;
mod upload;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use self::access_tools::{
    CANCEL_OPERATION, DISCONNECT, END_MANDATE, GET_ACCESS, LIST_OPERATIONS, REQUEST_ACCESS,
};
pub(crate) use self::access_tools::{MAX_LISTED, MAX_REASON_CHARS};
pub use self::action::RequiredApproval;
pub(crate) use self::action::{Action, QuoteRule};
pub(crate) use self::amounts::{AmountReader, CURRENCY_MEMBERS, is_stated, stated_currency};
pub use self::applicant::{ApplicantField, FieldKind, MAX_FIELD_CHARS};
pub(crate) use self::applicant::{ApplicantForm, FieldValue};
pub(crate) use self::argument::{ArgumentKind, ArgumentOwnership};
pub use self::bank_request::BankRequest;
pub(crate) use self::conversation_tools::DEFAULT_REPLY_WAIT_SECS;
pub use self::conversation_tools::{MESSAGE_BANK, READ_CONVERSATION};
pub use self::customer::{CredentialField, PasswordCheck};
pub(crate) use self::customer::{CustomerLookups, ListLookup, OwnershipLookup, ProfileLookup};
pub use self::draft::{UNANSWERED, likely_state};
pub use self::excluded::ExcludedTask;
pub(crate) use self::field::{Field, items, scalar};
pub(crate) use self::field_test::FieldTest;
pub(crate) use self::input::{AMOUNT_FORMAT, InputSchema};
pub(crate) use self::ownership::{IdNames, Ownership, ReplySubject};
pub(crate) use self::paging::has_more;
pub(crate) use self::request::{RequestTemplate, is_path_segment};
pub(crate) use self::requirement::CredentialKind;
pub use self::requirement::{Assurance, CredentialIssuer, CrlSource, ProofRequirement};
pub(crate) use self::reshape::Reshape;
pub(crate) use self::response::{FieldStyle, ResponseShape, ShownField};
pub use self::review::OWN_HEADERS;
pub use self::stamp::RequestStamp;
pub(crate) use self::template::SlotValues;
pub use self::tool::Tool;
pub(crate) use self::upload::{FileContent, is_chosen_by_customer};
pub use self::upload::{FileError, WantedFile};
use crate::money::{AmountFormat, Currency};
use crate::source::{Located, MistakeCollector, Mistakes, SourceFile};
use crate::{Name, Scope, Scopes};

/// The name of the gateway's own action that reports what became of an operation.
pub const GET_OPERATION: &str = "get_operation";
/// The name of the gateway's own action that asks the customer for a standing mandate. It exists only if a
/// mandate can cover some payment in the catalog.
pub const PROPOSE_MANDATE: &str = "propose_mandate";
/// The name of the gateway's own action that lists an agent's mandates. It exists whenever
/// [`PROPOSE_MANDATE`] does.
pub const LIST_MANDATES: &str = "list_mandates";

/// The longest that [`GET_OPERATION`] waits for an outcome, in seconds. Hosts give a tool 30 seconds or more, and a node
/// that is stopping waits 25.
pub(crate) const MAX_WAIT_SECS: u64 = 20;

/// The argument, added to every payment, that holds the amount.
pub(crate) const AMOUNT: &str = "amount";
/// The argument, added to every payment, that holds the currency.
pub(crate) const CURRENCY: &str = "currency";
/// The argument, added to a paged read, that asks for the next page.
pub(crate) const CURSOR: &str = "cursor";
/// The argument in which an agent sends its own signature over a payment under a mandate.
pub(crate) const INTENT: &str = "intent";
/// The argument, added to every write, by which a retry is recognised.
pub(crate) const IDEMPOTENCY_KEY: &str = "idempotency_key";

/// The term of a quote that holds the fee, which counts against the spending limits.
pub(crate) const FEE: &str = "fee";
/// The term of a quote that holds the name of who is paid.
pub(crate) const PAYEE_NAME: &str = "payee_name";

/// A validated `catalog.toml`: the actions that the bank offers to agents, and the scopes that allow them.
#[derive(Debug)]
pub struct Catalog {
    file: CatalogFile,
    scopes: BTreeMap<Scope, ScopeInfo>,
    tools: Vec<Tool>,
    input_schemas: BTreeMap<String, InputSchema>,
    propose_mandate: Name,
    switched_off: usize,
}

/// What a catalog's checks must know of the configuration.
#[derive(Clone, Copy, Debug, Default)]
pub struct CatalogContext<'a> {
    /// The names of the bank's APIs.
    pub services: &'a [&'a str],
    /// Those among them that are called with each customer's own token, and so know whom a request is about.
    pub customer_services: &'a [&'a str],
    /// The names of the issuers of identity credentials.
    pub issuers: &'a [&'a str],
    /// Whether the bank's time zone is known.
    pub has_time_zone: bool,
    /// Whether agents can hold conversations with the bank.
    pub has_conversations: bool,
}

/// The contents of `catalog.toml`, parsed but not necessarily validated.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct CatalogFile {
    currency: Currency,
    amount_format: AmountFormat,
    /// The `error` of each request that has none of its own.
    error: Option<FieldTest>,
    customer: CustomerLookups,
    #[serde(default)]
    scopes: BTreeMap<Located<Scope>, DeclaredScope>,
    #[serde(default)]
    lookups: BTreeMap<Located<Name>, OwnershipLookup>,
    #[serde(default)]
    credentials: BTreeMap<Located<Name>, CredentialKind>,
    #[serde(default)]
    proofs: BTreeMap<Located<Name>, ProofRequirement>,
    #[serde(default)]
    actions: BTreeMap<Located<Name>, Action>,
    #[serde(default)]
    excluded: Vec<ExcludedTask>,
}

/// A `[scopes.NAME]` table of the catalog.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct DeclaredScope {
    description: String,
    personal_data: Option<bool>,
}

/// A scope's description, and a summary of what its actions can do.
#[derive(Clone, Debug)]
pub struct ScopeInfo {
    /// What the consent page says that the scope allows.
    pub description: String,
    /// The greatest effect that any of its actions has.
    pub changes: Effect,
    /// Whether the scope gives access to personal data.
    pub personal_data: bool,
    /// Whether any of its actions is a payment.
    pub moves_money: bool,
    /// Whether the scope has writes, and the customer must sign every one of them.
    pub signed: bool,
    /// The most bytes of files that one call to one of its actions can upload.
    pub upload_bytes: usize,
}

/// What an action does to the customer's affairs, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    /// The action only reads.
    None,
    /// The action makes a change that can be undone.
    Reversible,
    /// The action makes a change that cannot be undone, such as a payment.
    Irreversible,
}

impl Catalog {
    /// Parses and validates a catalog.
    pub fn load(source: SourceFile<'_>, context: CatalogContext<'_>) -> Result<Self, Mistakes> {
        let mut table = source.table()?;
        let switched_off = draft::remove_disabled_actions(source, table.get_mut())?;
        let mut file: CatalogFile = source.read(table)?;
        file.customer.id_names = IdNames::of(&file);
        let mut mistakes = MistakeCollector::of(source);
        review::check_catalog(&file, context, &mut mistakes);
        mistakes.finish()?;
        file.forbid_undeclared_lists();
        file.apply_default_error();
        let scopes = file
            .scopes
            .iter()
            .map(|(scope, declared)| (scope.get().clone(), file.summarize_scope(scope, declared)));
        let mut tools = tool::all(&file, context.has_conversations);
        let input_schemas = input::compile_all(source, &file, &mut tools)?;
        Ok(Self {
            scopes: scopes.collect(),
            tools,
            input_schemas,
            propose_mandate: Name::own(PROPOSE_MANDATE),
            switched_off,
            file,
        })
    }

    /// How many actions have `enabled = false`. Nothing else is kept of them.
    pub fn switched_off(&self) -> usize {
        self.switched_off
    }

    /// The currency of every payment and limit.
    pub fn currency(&self) -> Currency {
        self.file.currency
    }

    /// Every scope, in order of name.
    pub fn scopes(&self) -> impl Iterator<Item = (&Scope, &ScopeInfo)> {
        self.scopes.iter()
    }

    /// What is known about `scope`, if the catalog declares it.
    pub fn scope(&self, scope: &Scope) -> Option<&ScopeInfo> {
        self.scopes.get(scope)
    }

    /// Whether any of these scopes allows a payment.
    pub fn moves_money(&self, scopes: &Scopes) -> bool {
        scopes.iter().any(|scope| self.scope(scope).is_some_and(|info| info.moves_money))
    }

    /// Every action as an agent sees it, in order of name.
    pub fn tools(&self) -> &[Tool] {
        &self.tools
    }

    /// The action called `name`, as an agent sees it.
    pub fn tool(&self, name: &str) -> Option<&Tool> {
        self.tools
            .binary_search_by(|tool| tool.name.as_str().cmp(name))
            .ok()
            .and_then(|at| self.tools.get(at))
    }

    pub(crate) fn input_schema(&self, tool: &str) -> Option<&InputSchema> {
        self.input_schemas.get(tool)
    }

    /// The reads that need no argument, and list the kind of record that `lookup` finds.
    pub(crate) fn listings<'c>(
        &'c self,
        lookup: &'c OwnershipLookup,
    ) -> impl Iterator<Item = (&'c Name, &'c Action)> {
        let lists = |action: &Action| {
            !action.writes()
                && action.request.gets_same_records(&lookup.request)
                && !action.input.values().any(|argument| argument.is_required())
        };
        self.file
            .actions
            .iter()
            .filter(move |(_, action)| lists(action))
            .map(|(name, action)| (name.get(), action))
    }

    /// The tasks that the bank has chosen not to offer to agents.
    pub fn excluded(&self) -> &[ExcludedTask] {
        &self.file.excluded
    }

    /// How to check a customer's password, if the catalog is set up for Mediated Sign-In.
    pub fn credentials(&self) -> Option<&PasswordCheck> {
        self.file.customer.credentials.as_ref()
    }

    /// The identity proof requirement called `name`.
    pub fn requirement(&self, name: &Name) -> Option<&ProofRequirement> {
        self.file.proofs.get(name.as_str())
    }

    /// Each payment that a mandate can be for, and whether it goes to one of the customer's own accounts.
    pub fn mandate_actions(&self) -> impl Iterator<Item = (&Tool, bool)> {
        let actions = self.file.actions.iter().filter(|(_, action)| action.takes_mandates());
        actions.filter_map(|(name, action)| Some((self.tool(name.as_str())?, action.pays_own_account())))
    }

    pub(crate) fn propose_mandate(&self) -> &Name {
        &self.propose_mandate
    }

    /// Whether any action can need the customer's signature, and so a passkey.
    pub fn needs_passkeys(&self) -> bool {
        self.file
            .actions
            .values()
            .any(|action| action.approval() != RequiredApproval::None && action.applicant.is_none())
    }

    /// Whether any action can need an identity proof.
    pub fn asks_for_proofs(&self) -> bool {
        self.file.actions.values().any(|action| action.proof.is_some())
    }

    /// The kinds of credential that `requirement` accepts, in the order that it lists them.
    pub(crate) fn kinds<'c>(
        &'c self,
        requirement: &'c ProofRequirement,
    ) -> impl Iterator<Item = &'c CredentialKind> {
        requirement.credentials.iter().filter_map(|name| self.file.credentials.get(name.as_str()))
    }

    pub(crate) fn action(&self, name: &str) -> Option<(&Name, &Action)> {
        self.file.actions.get_key_value(name).map(|(name, action)| (name.get(), action))
    }

    pub(crate) fn lookup(&self, name: &Name) -> Option<&OwnershipLookup> {
        self.file.lookups.get(name.as_str())
    }

    /// Whether the catalog shows that the reply to one of an action's requests is about no unshared account.
    pub(crate) fn is_confined(&self, action: &Action, request: &RequestTemplate) -> bool {
        self.file.is_confined(action, request)
    }

    pub(crate) fn subject_of_read(&self, action: &Action) -> ReplySubject {
        self.file.subject_of_read(action)
    }

    pub(crate) fn subject_of_quote(&self, action: &Action, quote: &QuoteRule) -> ReplySubject {
        self.file.subject_of_quote(action, quote)
    }

    pub(crate) fn subject_of_lookup(&self, lookup: &OwnershipLookup) -> ReplySubject {
        self.file.subject_of_lookup(lookup)
    }

    pub(crate) fn customer(&self) -> &CustomerLookups {
        &self.file.customer
    }

    pub(crate) fn amounts(&self, action: &Action) -> AmountReader {
        AmountReader::new(action.amount_format.unwrap_or(self.file.amount_format), self.file.currency)
    }

    pub(crate) fn default_amounts(&self) -> AmountReader {
        AmountReader::new(self.file.amount_format, self.file.currency)
    }
}

impl CatalogFile {
    /// Makes each action that may not show lists refuse a reply that has one. Validation sees only the lists
    /// that a `response` writes with `[]`, but a plain field can turn out to hold a list too.
    fn forbid_undeclared_lists(&mut self) {
        let mut actions = std::mem::take(&mut self.actions);
        for action in actions.values_mut().filter(|action| !self.may_show_lists(action)) {
            action.response = Located::new(action.response.without_lists());
        }
        self.actions = actions;
    }

    /// Gives the catalog's `error` to each request that has none of its own.
    fn apply_default_error(&mut self) {
        let CustomerLookups { profile, accounts, payees, screen, notice, credentials, .. } =
            &mut self.customer;
        let mut requests = vec![&mut profile.request, &mut accounts.request];
        requests.extend(payees.iter_mut().map(|payees| &mut payees.request));
        requests.extend(screen.iter_mut().map(|screen| &mut screen.request));
        requests.extend(notice.iter_mut().map(|notice| &mut notice.request));
        if let Some(PasswordCheck { request, second_step, .. }) = credentials {
            requests.push(request);
            requests.extend(second_step.iter_mut().map(|step| &mut step.request));
        }
        requests.extend(self.lookups.values_mut().map(|lookup| &mut lookup.request));
        for Action { request, quote, outcome, .. } in self.actions.values_mut() {
            requests.push(request);
            requests.extend(quote.iter_mut().map(|quote| &mut quote.request));
            requests.extend(
                outcome.iter_mut().flat_map(|outcome| &mut outcome.find).map(|find| &mut find.request),
            );
        }
        for request in requests.into_iter().filter(|request| request.error.is_none()) {
            request.error.clone_from(&self.error);
        }
    }

    fn summarize_scope(&self, scope: &Scope, declared: &DeclaredScope) -> ScopeInfo {
        let actions = || self.actions.values().filter(|action| action.scope() == Some(scope));
        let changes = actions().map(Action::changes).max().unwrap_or(Effect::None);
        ScopeInfo {
            description: declared.description.clone(),
            changes,
            personal_data: declared.personal_data.unwrap_or(true),
            upload_bytes: actions()
                .map(|action| action.input.values().filter_map(|a| Some(a.upload()?.max_bytes)).sum())
                .max()
                .unwrap_or(0),
            moves_money: actions().any(|action| action.money.is_some()),
            signed: changes != Effect::None
                && actions()
                    .all(|action| !action.writes() || action.approval() == RequiredApproval::Customer),
        }
    }
}
