//! One payment, through any order of events. Look-ups and replies may be overtaken, as they are on a cluster.

use jiff::{SignedDuration, Timestamp};
use procura_rules::Refusal;
use procura_rules::bank::BankUpdate;
use procura_rules::grant::Epoch;
use procura_rules::operation::OperationStatus::{self, *};
use procura_rules::operation::{AttemptDecision, AttemptPlan, LaunchParts, PreflightResults, Withdrawal};
use procura_rules::record::Initiator;
use procura_rules::staff::SettledOutcome;
use proptest::prelude::*;
use proptest::sample::select;

use crate::world::*;

/// As in the catalog.
const KEY_IS_REMEMBERED: SignedDuration = SignedDuration::from_hours(1);

/// The diagram in `operation/mod.rs`.
fn successors(status: OperationStatus) -> &'static [OperationStatus] {
    match status {
        Proposed => &[Approved, Declined, Expired, Cancelled],
        Approved => &[Performing, Proposed, Failed, Expired, Cancelled],
        Performing => &[Performed, Failed, Unknown],
        Unknown => &[Performed, Failed],
        Performed | Failed | Declined | Expired | Cancelled => &[],
    }
}

#[derive(Clone, Copy, Debug)]
enum Move {
    Approve,
    Decline,
    Withdraw,
    TakeOver,
    Prepare,
    /// From the oldest look-ups that are still in hand.
    Start(Reply),
    /// The oldest news that is still on its way.
    Learn,
    Enquire(Reply),
    Stop,
    Settle(SettledOutcome),
    Wait(i64),
    RaiseFee,
}

/// Most of them lead on to another attempt, or few runs would get that far.
fn moves() -> impl Strategy<Value = Vec<Move>> {
    use Move::*;
    let rare = vec![
        Approve,
        Decline,
        Withdraw,
        Withdraw,
        Stop,
        RaiseFee,
        Settle(SettledOutcome::Performed),
        Settle(SettledOutcome::Failed),
    ];
    let outcome = || prop_oneof![2 => Just(Reply::IsSilent), 1 => Just(Reply::Refuses), 1 => reply()];
    let run = prop_oneof![
        6 => outcome().prop_map(|reply| vec![Prepare, Start(reply), Learn]),
        3 => outcome().prop_map(|reply| vec![Prepare, Start(reply), Wait(15), TakeOver]),
        2 => outcome().prop_map(|reply| vec![Start(reply)]),
        1 => outcome().prop_map(|reply| vec![Enquire(reply)]),
        4 => select(vec![Prepare, Learn, TakeOver]).prop_map(|one| vec![one]),
        4 => select(vec![1, 15, 1800, 3570, 3585]).prop_map(|seconds| vec![Wait(seconds)]),
        4 => select(rare).prop_map(|one| vec![one]),
    ];
    (prop::bool::weighted(0.8), prop::collection::vec(run, 1..14))
        .prop_map(|(is_signed, runs)| is_signed.then_some(Approve).into_iter().chain(runs.concat()).collect())
}

struct Run {
    world: World,
    rechecked: Vec<PreflightResults<'static>>,
    news: Vec<BankUpdate>,
    attempts: Vec<Timestamp>,
    is_signed: bool,
    is_withdrawn: bool,
}

impl Run {
    fn status(&self) -> OperationStatus {
        self.world.operations[0].state(self.world.now).status()
    }

    fn make(&mut self, step: Move) {
        let (operation, now) = (self.world.operations[0].clone(), self.world.now);
        let step = match step {
            Move::Approve => return self.is_signed |= self.world.approve(0),
            Move::Decline => operation.decline(&RULES, now),
            Move::Withdraw => {
                // The grant lives on, so nothing else stands in the way of another attempt.
                self.is_withdrawn = true;
                Some(operation.withdraw(&RULES, Withdrawal::LostPhone, now))
            }
            Move::TakeOver => operation.take_over(&RULES, now),
            Move::Prepare => {
                if let AttemptPlan::Recheck(cleared) =
                    operation.prepare(&RULES, &self.world.agents[0].grant, Epoch(1), None, now)
                {
                    self.rechecked.push(self.world.bank.run(cleared.into_parts().1));
                }
                None
            }
            Move::Start(reply) if !self.rechecked.is_empty() => return self.start(reply),
            Move::Learn if !self.news.is_empty() => {
                operation.apply_bank_update(&RULES, self.news.remove(0), now)
            }
            Move::Start(_) | Move::Learn => None,
            Move::Enquire(reply) => {
                self.world.bank.reply = reply;
                self.news.extend(
                    operation
                        .status_lookup(&RULES, now)
                        .map(|cleared| self.world.bank.run(cleared.into_parts().1)),
                );
                None
            }
            Move::Stop => operation.stop(&RULES, &Refusal::unavailable(), now),
            Move::Settle(outcome) => {
                operation.settle(&RULES, &Initiator::Staff("Sam".into()), outcome, None, now).ok()
            }
            Move::Wait(seconds) => return self.world.now += SignedDuration::from_secs(seconds),
            Move::RaiseFee => return self.world.bank.fee = 1,
        };
        if let Some(step) = step {
            self.world.apply(step);
        }
    }

    fn start(&mut self, reply: Reply) {
        let world = &mut self.world;
        match self.rechecked.remove(0).start(
            world.operations[0].clone(),
            &world.recent(0, &world.operations[0]),
            world.now,
        ) {
            AttemptDecision::Send(launch) => {
                assert!(self.is_signed, "it was sent with no signature on these terms");
                assert!(!self.is_withdrawn, "it was sent after a withdrawal");
                let LaunchParts { step, attempt, .. } = launch.into_parts();
                world.apply(step);
                world.bank.reply = reply;
                self.news.push(world.bank.run(attempt));
                self.attempts.push(world.now);
            }
            AttemptDecision::Revise(draft) => {
                self.is_signed = false;
                world.offer(*draft);
            }
            AttemptDecision::Stop(step) => _ = world.apply(*step),
            AttemptDecision::Leave => {}
        }
    }
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn an_operation_follows_its_diagram_and_is_sent_again_only_when_that_is_safe(moves in moves()) {
        let (mut world, (rechecked, news, attempts, is_signed, is_withdrawn)) = (World::new(), Default::default());
        world.call(0, "pay", payment(1, None), None).unwrap();
        let mut run = Run { world, rechecked, news, attempts, is_signed, is_withdrawn };
        for step in moves {
            let before = run.status();
            run.make(step);
            let after = run.status();
            let is_correction = matches!((before, after), (Performed, Failed) | (Failed, Performed))
                && !run.attempts.is_empty()
                && (matches!(step, Move::Settle(_)) || after == Performed && matches!(step, Move::Learn));
            prop_assert!(before == after || is_correction || successors(before).contains(&after), "{before:?} to {after:?} by {step:?}");
            // This bank only ever refuses an attempt, which proves nothing about another.
            let may_fail = run.attempts.len() <= 1 && (before != Unknown || matches!(step, Move::Learn)) || matches!(step, Move::Settle(_));
            prop_assert!(before == after || after != Failed || may_fail, "{before:?} to failed by {step:?}");
        }
        let sent = run.world.bank.payments.into_inner().unwrap();
        prop_assert!(sent.iter().all(|request| *request == sent[0]), "another attempt had other bytes");
        let arrives_in_time = |at: &Timestamp| *at + RULES.bank_timeout < run.attempts[0] + KEY_IS_REMEMBERED;
        prop_assert!(run.attempts.iter().all(arrives_in_time), "the bank may have forgotten the key");
    }
}
