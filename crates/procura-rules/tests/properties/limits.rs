//! Limits and mandates, against the bank's own list of what was paid.

use procura_rules::Code;
use procura_rules::limits::{DAY, MONTH};
use procura_rules::mandate::WEEK;
use procura_rules::operation::OperationState;
use proptest::prelude::*;

use crate::world::*;

fn fits(world: &World, agent: usize, debit: i64) -> bool {
    let within = |[payment, day, month]: [i64; 3], counts: &dyn Fn(&Paid) -> bool| {
        debit <= payment
            && world.paid(DAY, counts) + debit <= day
            && world.paid(MONTH, counts) + debit <= month
    };
    within(AGENT_LIMITS, &|paid| paid.agent == agent) && within(CUSTOMER_LIMITS, &|_| true)
}

proptest! {
    #![proptest_config(seeded(24))]

    /// The payments of a round are all proposed before any is performed, as those of concurrent calls are.
    #[test]
    fn a_payment_is_offered_and_sent_exactly_when_it_fits_every_window(
        rounds in prop::collection::vec(
            (wait(), 0..3_i64, prop::collection::vec((0..2_usize, 1..7_i64, reply()), 1..5)),
            4..12,
        ),
    ) {
        let (mut world, mut key) = (World::new(), 0);
        for (wait, fee, payments) in rounds {
            (world.now, world.bank.fee) = (world.now + wait, fee);
            let mut approved = Vec::new();
            for (agent, amount, reply) in payments {
                key += 1;
                let answer = world.call(agent, "pay", payment(amount, Some(key)), None);
                prop_assert_eq!(answer.err(), (!fits(&world, agent, amount + fee)).then_some(Code::OverLimit));
                approved.extend(answer.ok().map(|place| (place, agent, amount, reply)));
            }
            for &(place, ..) in &approved {
                world.open_page(place);
                prop_assert!(world.approve(place));
            }
            for (place, agent, amount, reply) in approved {
                world.bank.reply = reply;
                let expected = fits(&world, agent, amount + fee);
                prop_assert_eq!(world.perform(place), expected);
            }
        }
    }

    #[test]
    fn a_mandate_pays_exactly_while_every_cap_has_room_and_nothing_is_repeated(
        allow_repeats in any::<bool>(),
        (largest, week, month, budget, uses) in (3..5_i64, 4..10_i64, 8..16_i64, 10..24_i64, 3..10_u32),
        payments in prop::collection::vec((wait(), 1..4_i64, 0..2_i64, reply()), 10..24),
    ) {
        let mut world = World::new();
        world.sign_mandate([largest, week, month, budget], uses, allow_repeats);
        for (key, (wait, amount, fee, reply)) in payments.into_iter().enumerate() {
            (world.now, world.bank.fee, world.bank.reply) = (world.now + wait, fee, reply);
            // It lasts 90 days.
            let caps = [(WEEK, week), (MONTH, month), (MONTH * 3, budget)];
            let has_room = caps.iter().all(|(window, cap)| world.paid(*window, |paid| paid.is_mandated) + amount + fee <= *cap);
            let is_repeat = world.ledger.iter().any(|paid| paid.amount == amount && (paid.is_unknown || !allow_repeats && world.now < paid.at + DAY));
            let is_covered = has_room && !is_repeat && amount + fee <= largest && world.ledger.len() < uses as usize && world.now < START + MONTH * 3;

            let Ok(place) = world.call(0, "pay", payment(amount, Some(key)), None) else {
                prop_assert!(!fits(&world, 0, amount + fee));
                continue;
            };
            prop_assert_eq!(*world.operations[place].stored_state() == OperationState::Approved, is_covered);
            prop_assert_eq!(world.perform(place), is_covered);
        }
    }
}
