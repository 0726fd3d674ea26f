//! Jobs that share a commit succeed or fail alone.

use futures_util::future::join_all;
use procura_formats::Digest;
use procura_rules::CustomerId;
use procura_rules::record::{self, Actors, Chain, Event, RecordEntry};
use procura_rules::token::RefreshToken;

use crate::world::{Backend, World};

on_both_stores!(
    one_bad_job_does_not_fail_its_batch,
    a_transaction_cannot_write_for_a_customer_whose_lock_it_lacks
);

async fn one_bad_job_does_not_fail_its_batch(store: Backend) {
    let world = World::without_gateway(store, None).await;
    let store = world.store();
    let now = world.now();
    let customer = CustomerId::parse("cust-1001").unwrap();
    let entry = RecordEntry::new(
        Actors::Customer(customer.clone()),
        Event::Lookup { action: None, operation: None },
        now,
    );
    let job = async |number: usize| {
        if number.is_multiple_of(4) {
            return store.record(&entry).await;
        }
        let mut tx = store.begin_optimistic().await?;
        tx.lock_at_commit(Some(&customer), None)?;
        tx.record(&entry)?;
        match number % 4 {
            1 => tx.commit().await,
            2 => Ok(()),
            _ => {
                let no_family = procura_rules::FamilyId::random();
                let token = RefreshToken { issued_at: now, rotated_at: None };
                tx.put_token(&Digest::of("x"), &no_family, &token)?;
                tx.commit().await
            }
        }
    };
    let results = join_all((0..200).map(job)).await;
    assert!(
        results.iter().enumerate().all(|(number, result)| result.is_err() == (number % 4 == 3)),
        "{results:?}"
    );

    let chain = Chain::Customer(customer.clone());
    let records = world.read().await.records(&chain, 0, 1000).await.unwrap();
    assert_eq!(record::verify(&chain, &records).unwrap().length, 100);
}

async fn a_transaction_cannot_write_for_a_customer_whose_lock_it_lacks(store: Backend) {
    let world = World::without_gateway(store, None).await;
    let [locked, other] = ["cust-1001", "cust-1002"].map(|id| CustomerId::parse(id).unwrap());
    let mut tx = world.store().begin(&locked).await.unwrap();
    assert!(tx.record(&RecordEntry::new(Actors::Customer(other), Event::Lapse, world.now())).is_err());
}
