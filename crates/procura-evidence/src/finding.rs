//! The finding on an operation: what was done, held against what was authorized.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use procura_rules::OperationId;
use procura_rules::catalog::Approval;
use procura_rules::dispute::Dispute;
use procura_rules::limits::{DAY, MONTH, Spent};
use procura_rules::mandate::{Usage, WEEK};
use procura_rules::operation::State;
use procura_rules::session::Approver;
use procura_rules::text::moment;

use crate::verify::{Authority, History, Story};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finding {
    Signed,
    InsideMandate,
    AgentsWord,
    BeyondAuthority,
    AfterNotice,
    NeverPerformed,
    /// It still waited when the package was made, or a restored store has forgotten what became of it.
    Undecided,
}

impl Finding {
    pub fn title(self) -> &'static str {
        match self {
            Self::Signed => "Signed with the customer's key",
            Self::InsideMandate => "Inside a signed mandate",
            Self::AgentsWord => "Approved on the agent's word only",
            Self::BeyondAuthority => "Beyond the authority given",
            Self::AfterNotice => "After the customer's notice",
            Self::NeverPerformed => "Refused and never performed",
            Self::Undecided => "Not decided yet",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Judgement {
    pub operation: OperationId,
    pub asked_at: Timestamp,
    /// The bank's own summary of the terms.
    pub summary: String,
    pub finding: Finding,
    pub reasons: Vec<String>,
}

/// Payments in the order of their times, each with the sum of all before it.
#[derive(Default)]
struct Ledger {
    entries: Vec<(i64, i64)>,
    total: i64,
}

impl Ledger {
    /// To the millisecond, as the gateway counts.
    fn within(&self, period: SignedDuration, now: Timestamp) -> i64 {
        let start = now.saturating_sub(period).unwrap_or(Timestamp::MIN).as_millisecond();
        let first = self.entries.get(self.entries.partition_point(|(at, _)| *at <= start));
        first.map_or(0, |(_, before)| self.total.saturating_sub(*before))
    }

    fn add(&mut self, minor_units: i64, at: Timestamp) {
        self.entries.push((at.as_millisecond(), self.total));
        self.total = self.total.saturating_add(minor_units);
    }
}

impl Story {
    /// When it went to the bank, if it was or may have been performed.
    pub(crate) fn acted_at(&self) -> Option<Timestamp> {
        self.sent_at.filter(|_| matches!(self.outcome, None | Some(State::Performed(_) | State::Unknown)))
    }
}

pub(crate) fn judge(history: &History) -> Vec<Judgement> {
    let mut excesses = over_the_limits(history);
    let judge = |(id, story): (&OperationId, &Story)| {
        let (finding, reasons) = match story.acted_at() {
            Some(at) => acted(history, story, at, excesses.remove(id).unwrap_or_default()),
            None => not_acted(story),
        };
        Judgement {
            operation: id.clone(),
            asked_at: story.asked_at,
            summary: story.terms.summary.clone(),
            finding,
            reasons,
        }
    };
    history.stories.iter().filter(|(_, story)| story.is_subject).map(judge).collect()
}

fn not_acted(story: &Story) -> (Finding, Vec<String>) {
    let why = match &story.outcome {
        Some(state @ State::Cancelled(reason)) if state.is_forgotten() => {
            return (Finding::Undecided, vec![reason.description.clone()]);
        }
        Some(State::Declined) => "The customer declined it.",
        Some(State::Expired) => "Its terms expired before it could be carried out.",
        Some(State::Cancelled(reason) | State::Failed(reason)) => {
            reason.description.split_inclusive(". ").next().unwrap_or_default().trim_end()
        }
        _ => {
            return (
                Finding::Undecided,
                vec!["It had not been sent to the bank when this package was made.".to_owned()],
            );
        }
    };
    let nothing = if story.terms.payment.is_some() { "No money moved." } else { "Nothing was done." };
    (Finding::NeverPerformed, vec![why.to_owned(), nothing.to_owned()])
}

fn acted(
    history: &History,
    story: &Story,
    at: Timestamp,
    mut excesses: Vec<String>,
) -> (Finding, Vec<String>) {
    excesses.extend(outside_the_terms(history, story, at).into_iter().map(str::to_owned));
    // A customer who connects the agent again after their notice gives it authority afresh, unless they dispute that too.
    let binds = |dispute: &&Dispute| {
        story.grant.connected_at <= dispute.notified
            || dispute.operations.iter().any(|id| history.stories.contains_key(id))
    };
    let notice = history
        .disputes
        .iter()
        .filter(binds)
        .map(|dispute| dispute.notified)
        .min()
        .filter(|notified| *notified < at);
    let too_late = match (notice, &history.disconnect) {
        (Some(notified), _) => Some(format!(
            "The customer gave the bank notice on {}, and this was done on {}.",
            moment(notified),
            moment(at)
        )),
        (None, Some((ended, by))) if story.was_sent_after_disconnect => {
            Some(format!("It was sent after {by} had turned the agent off, on {}.", moment(*ended)))
        }
        _ => None,
    };
    let (approved, approval) = approval(history, story);
    let finding = match (&too_late, excesses.is_empty()) {
        (Some(_), _) => Finding::AfterNotice,
        (None, false) => Finding::BeyondAuthority,
        (None, true) => approved,
    };
    let is_unconfirmed = !matches!(story.outcome, Some(State::Performed(_)));
    let doubt = is_unconfirmed.then(|| {
        "The bank's systems never confirmed it, so it may or may not have been carried out.".to_owned()
    });
    (finding, too_late.into_iter().chain(excesses).chain(approval).chain(doubt).collect())
}

/// The finding, if nothing is amiss, and the sentences for it.
fn approval(history: &History, story: &Story) -> (Finding, Vec<String>) {
    let signed = |story: &Story, what: &str| match &story.authority {
        Authority::Signed { at, signer } => vec![
            format!("The customer's {} signed {what} on {}.", signer.name, moment(*at)),
            format!("{} That the key was the customer's rests on the bank's word.", signer.enrolment),
        ],
        _ => Vec::new(),
    };
    let no_signature = "The customer signed nothing for it.".to_owned();
    match &story.authority {
        Authority::Signed { .. } => (Finding::Signed, signed(story, "these exact terms")),
        Authority::Mandate { mandate, agent_signed, .. } => {
            let mut reasons =
                vec!["It was paid under a standing mandate, without asking the customer again.".to_owned()];
            reasons.extend(
                history
                    .stories
                    .get(mandate)
                    .map(|mandate| signed(mandate, "that mandate"))
                    .unwrap_or_default(),
            );
            reasons
                .extend(agent_signed.then(|| {
                    "The agent signed this payment with the key that the mandate names.".to_owned()
                }));
            (Finding::InsideMandate, reasons)
        }
        Authority::Word { at, approver } => {
            let who = if *approver == Approver::User {
                "the customer had approved it"
            } else {
                "it had approved it on the customer's instructions"
            };
            (
                Finding::AgentsWord,
                vec![format!("On {}, the agent told the bank that {who}.", moment(*at)), no_signature],
            )
        }
        Authority::Nothing if story.terms.needs == Approval::None => (
            Finding::AgentsWord,
            vec![
                "The agent asked for it, and the bank takes no further approval for a change of this kind."
                    .to_owned(),
                no_signature,
            ],
        ),
        Authority::Nothing => (Finding::BeyondAuthority, vec![no_signature]),
    }
}

fn outside_the_terms(history: &History, story: &Story, at: Timestamp) -> Vec<&'static str> {
    let (terms, grant) = (&story.terms, &story.grant);
    let signer = |story: &Story| {
        if let Authority::Signed { at, signer } = &story.authority {
            Some((*at, signer.was_removed))
        } else {
            None
        }
    };
    let (given, signature, lacks_agents_signature) = match &story.authority {
        Authority::Signed { .. } => {
            (Approval::Customer, signer(story).map(|signed| (signed, terms.exp)), false)
        }
        Authority::Mandate { mandate, agent_signed, .. } => {
            let mandate = history.stories.get(mandate);
            let signature = mandate.and_then(|mandate| Some((signer(mandate)?, mandate.terms.exp)));
            let has_key = mandate
                .and_then(|mandate| mandate.terms.mandate.as_ref())
                .is_some_and(|terms| terms.agent_key.is_some());
            (
                if signature.is_some() { Approval::Customer } else { Approval::None },
                signature,
                has_key && !agent_signed,
            )
        }
        Authority::Word { .. } => (Approval::Relayed, None, false),
        Authority::Nothing => (Approval::None, None, false),
    };
    let account = terms.account.as_ref().or(terms.mandate.as_ref().map(|mandate| &mandate.account));
    let needed = if account.is_some() { Approval::Customer } else { terms.needs };
    let is_other_amount = matches!((&story.outcome, &terms.payment), (Some(State::Performed(receipt)), Some(payment)) if payment.differs_from(&receipt.result));
    let faults = [
        (given < needed, "It was done without the approval that it needs."),
        (
            signature.is_some_and(|((_, was_removed), _)| was_removed),
            "The key that signed had already been removed.",
        ),
        (
            signature.is_some_and(|((at, _), expiry)| at.as_second() >= expiry),
            "The terms had expired when they were signed.",
        ),
        (
            lacks_agents_signature,
            "The mandate needs the agent's signature on each payment, and this has none.",
        ),
        (terms.payment.is_some() && story.mandate_had_ended, "The mandate had been ended."),
        (!grant.is_live(at), "The agent's access had expired."),
        (
            terms.scope.as_ref().is_none_or(|scope| !grant.scopes.contains(scope)),
            "The customer had not allowed the agent to do this.",
        ),
        (
            account.is_some_and(|account| !grant.accounts.contains_key(account)),
            "The customer had not shared this account.",
        ),
        (is_other_amount, "The bank's systems report another amount than was approved."),
    ];
    faults.into_iter().filter_map(|(holds, words)| holds.then_some(words)).collect()
}

/// Holds each payment against the grant's limits and its mandate's, given the payments before it.
fn over_the_limits(history: &History) -> BTreeMap<&OperationId, Vec<String>> {
    let paid = history
        .stories
        .iter()
        .filter_map(|(id, story)| Some((story.acted_at()?, id, story, story.terms.payment.as_ref()?)));
    let (mut paid, mut excesses): (Vec<_>, BTreeMap<_, Vec<_>>) = (paid.collect(), BTreeMap::new());

    paid.sort_by_key(|(at, ..)| *at);
    let mut ledger = Ledger::default();
    for &(at, id, story, payment) in &paid {
        let spent = Spent { day: ledger.within(DAY, at), month: ledger.within(MONTH, at) };
        let verdict =
            story.grant.limits.map_or(Err("permission, which allows no payments".to_owned()), |limits| {
                limits.check(spent, payment.debit)
            });
        excesses
            .entry(id)
            .or_default()
            .extend(verdict.err().map(|limit| format!("It was over the customer's {limit}.")));
        ledger.add(payment.debit.minor_units(), at);
    }

    let mandated = paid.iter().filter_map(|&(_, id, story, payment)| match &story.authority {
        Authority::Mandate { at, mandate, .. } => Some((*at, id, story, payment, mandate)),
        _ => None,
    });
    let (mut mandated, mut ledgers): (Vec<_>, BTreeMap<_, Ledger>) = (mandated.collect(), BTreeMap::new());
    mandated.sort_by_key(|(at, ..)| *at);
    for (at, id, story, payment, mandate) in mandated {
        let Some(terms) = history.stories.get(mandate).and_then(|mandate| mandate.terms.mandate.as_ref())
        else {
            continue;
        };
        let ledger = ledgers.entry(mandate).or_default();
        let uses = ledger.entries.len().try_into().unwrap_or(u32::MAX);
        let usage = Usage {
            week: ledger.within(WEEK, at),
            month: ledger.within(MONTH, at),
            total: ledger.total,
            uses,
        };
        excesses
            .entry(id)
            .or_default()
            .extend(terms.check(&story.terms.action, payment, usage, at).err().map(str::to_owned));
        ledger.add(payment.debit.minor_units(), at);
    }
    excesses
}
