//! Jobs that share a commit succeed or fail alone.

use futures_util::future::join_all;
use procura_formats::Digest;
use procura_formats::request_proof::ReplayMarker;
use procura_rules::CustomerId;
use procura_rules::record::{self, Actors, Chain, Event, RecordEntry};
use procura_rules::token::RefreshToken;
use procura_store::{OneTimeValue, StoreError};

use crate::world::{Backend, World};

on_both_stores!(
    one_bad_job_does_not_fail_its_batch,
    a_value_whose_commit_conflicted_is_not_taken_for_a_replay,
    a_transaction_cannot_write_for_a_customer_whose_lock_it_lacks
);

async fn a_value_whose_commit_conflicted_is_not_taken_for_a_replay(store: Backend) {
    let world = World::without_gateway(store, None).await;
    let (store, now) = (world.store(), world.now());
    let until = now + jiff::SignedDuration::from_hours(1);
    let conflict_and_retry = async |number: u32| {
        let marker = ReplayMarker { id: Digest::of(number.to_string()), until };
        let mut loser = store.begin_optimistic().await.unwrap();
        loser.spend(OneTimeValue::SessionProof, marker);
        assert_eq!(loser.expiring_value::<u32>(&marker.id, now).await.unwrap(), None);
        loser.put_expiring_value(&marker.id, &0, until).unwrap();
        let mut winner = store.begin_optimistic().await.unwrap();
        winner.put_expiring_value(&marker.id, &number, until).unwrap();
        winner.commit().await.unwrap();
        assert_eq!(loser.commit().await, Err(StoreError::Conflict));
        store.spend(OneTimeValue::SessionProof, marker).await.unwrap();
    };
    for number in 0..300 {
        conflict_and_retry(number).await;
    }
}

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
