//! A changed, removed or reordered record is detected.

use futures_util::future::join_all;
use procura_rules::record::{self, Record};

use crate::world::{Backend, World, payment};

on_both_stores!(concurrent_calls_on_two_nodes_make_one_unbroken_chain, any_change_to_a_chain_is_found);

async fn concurrent_calls_on_two_nodes_make_one_unbroken_chain(store: Backend) {
    let mut world = World::start(store).await;
    let pair = world.connect("cust-1001").await;
    let nodes = [pair.clone(), pair.via(&world.start_node().await)];
    let replies = join_all((0..100).map(|number| nodes[number % 2].accounts())).await;
    assert!(replies.iter().all(|reply| reply.status == 200));

    let chain = world.chain("cust-1001").await;
    let records = world.read().await.records(&chain, 0, 1000).await.unwrap();
    assert_eq!(record::verify(&chain, &records), Ok(world.read().await.head(&chain).await.unwrap()));
    assert_eq!(world.calls(&chain).await.len(), 100);
}

async fn any_change_to_a_chain_is_found(store: Backend) {
    let world = World::start(store).await;
    world.connect("cust-1001").await.pay(&payment("10.00")).await;
    let chain = world.chain("cust-1001").await;
    let sound = world.read().await.records(&chain, 0, 1000).await.unwrap();
    fn raise(record: &mut Record) {
        let body = record.body.as_mut().unwrap();
        body.text = body.text.replace("10.00", "99.00");
    }
    let changes: [fn(&mut Vec<Record>); 5] = [
        |records| raise(&mut records[2]),
        |records| {
            raise(&mut records[2]);
            records[2].body_hash = records[2].body.as_ref().unwrap().hash();
        },
        |records| records[2].kind = "lookup".to_owned(),
        |records| drop(records.remove(2)),
        |records| records.swap(2, 3),
    ];
    for change in changes {
        let mut records = sound.clone();
        change(&mut records);
        assert_eq!(record::verify(&chain, &records), Err(3));
    }
    assert_eq!(record::verify(&record::Chain::Public, &sound), Err(1));
}
