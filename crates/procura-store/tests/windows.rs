//! The sums that limits and mandates are held against, in SQL and by a plain model.
#![cfg(test)]

#[allow(dead_code, reason = "the rules' own tests use the rest")]
#[path = "../../procura-rules/tests/properties/world.rs"]
mod world;

use procura_rules::limits::{DAY, MONTH, SpendingTotals, Spent};
use procura_rules::mandate::WEEK;
use procura_rules::record::{Actors, Event, RecordEntry};
use procura_store::{Database, Store};
use proptest::prelude::*;
use proptest::test_runner::TestRunner;

use crate::world::*;

#[test]
fn the_windows_hold_what_was_or_may_have_been_paid_in_them() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let folder = tempfile::tempdir().unwrap();
    let store = runtime.block_on(Store::open(&Database::Sqlite(folder.path().join("db")))).unwrap();
    let payments =
        prop::collection::vec((wait(), prop::bool::weighted(0.3), 1..4_i64, 0..2_i64, reply()), 8..16);
    let outcome = TestRunner::new(seeded(12)).run(&payments, |payments| {
        runtime.block_on(async {
            let mut world = World::new();
            let [week, month, budget] = [8, 12, 20];
            let customer = world.agents[0].grant.customer.clone();
            // It is never committed, so each case finds the store empty.
            let mut tx = store.begin(&customer).await?;
            for access in &world.agents {
                // A grant's chain begins before the grant is stored.
                tx.record(&RecordEntry::new(Actors::of(&RULES, &access.grant, START), Event::Viewed, START))?;
                tx.put_grant(&access.grant)?;
            }
            world.sign_mandate([4, week, month, budget], 99, true);

            for (key, (wait, is_second, amount, fee, reply)) in payments.into_iter().enumerate() {
                let agent = usize::from(is_second);
                (world.bank.fee, world.bank.reply) = (fee, reply);
                if let Ok(place) = world.call(agent, "pay", payment(amount, Some(key)), None) {
                    world.approve(place);
                    world.perform(place);
                }
                for step in std::mem::take(&mut world.steps) {
                    tx.apply(step)?;
                }
                world.now += wait;

                let spent = |counts: &dyn Fn(&Paid) -> bool| Spent {
                    day: world.paid(DAY, counts),
                    month: world.paid(MONTH, counts),
                };
                let expected =
                    SpendingTotals { agent: spent(&|paid| paid.agent == agent), customer: spent(&|_| true) };
                prop_assert_eq!(
                    tx.totals(&customer, &world.agents[agent].grant.agent, world.now).await?,
                    expected
                );

                let caps = [(WEEK, week), (MONTH, month), (MONTH * 3, budget)];
                let left =
                    caps.iter().map(|(window, cap)| cap - world.paid(*window, |paid| paid.is_mandated)).min();
                let standing = tx.mandates(&world.agents[0].grant, world.now).await?;
                let stored = standing.first().map(|mandate| mandate.left_now().minor_units());
                prop_assert_eq!(stored, left.filter(|_| world.now < START + MONTH * 3));
            }
            Ok(())
        })
    });
    outcome.unwrap();
}
