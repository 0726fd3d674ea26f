//! The log: every record enters it, `log verify` finds an edit, and `log watch` finds a rewrite.

use futures_util::future::join_all;
use procura_evidence::KeyPurpose;
use procura_formats::log::{Checkpoint, MerkleTree, TileId, TreeHead, leaf_hash};
use procura_rules::record::{ChainHead, RecordBody, RecordKind};
use procura_service::error::StaffError;
use serde_json::json;

use crate::evidence::{STAFF, id_of, only};
use crate::mandates::limits;
use crate::process::Served;
use crate::world::{Backend, World, eventually, payment, rows_of};

on_both_stores!(
    every_record_enters_the_log_once_whichever_node_wrote_it,
    an_edited_or_deleted_row_is_found_and_named,
    a_rebuilt_log_passes_verify_and_fails_the_watch,
);

async fn all_logged(world: &World) {
    eventually("every record was logged", async || {
        let note = world.read().await.checkpoint().await.unwrap();
        note.map(|note| i64::try_from(TreeHead::claimed(&note).unwrap().size).unwrap())
            == Some(world.count("records").await)
    })
    .await;
}

fn watch(world: &World) -> (bool, String) {
    world.cli(&["log", "watch", &world.url(""), "--once", "--keep", "kept"])
}

async fn every_record_enters_the_log_once_whichever_node_wrote_it(store: Backend) {
    let mut world = World::start(store).await;
    let pair = world.connect("cust-1001").await;
    let other = world.connect("cust-1002").await;
    let callers = [pair.clone(), other.via(&world.start_node().await)];
    all_logged(&world).await;
    assert!(watch(&world).1.contains("at first sight"));

    let services = world.services().await;
    let calls = join_all((0..300).map(|number| callers[number % 2].accounts()));
    let (_, rounds) = tokio::join!(calls, join_all((0..3).map(|_| services.log.advance())));
    assert!(rounds.iter().all(Result::is_ok));
    all_logged(&world).await;
    let (sound, said) = world.cli(&["log", "verify"]);
    assert!(sound && said.contains(&format!("covers {}.", world.count("records").await)), "{said}");
    let (grew, said) = watch(&world);
    assert!(grew && said.contains("has only grown"), "{said}");

    for (query, status) in [
        ("from=1&to=2", 200),
        ("from=0&to=2", 404),
        ("from=2&to=1", 404),
        ("from=1&to=18446744073709551615", 404),
        ("from=x", 400),
    ] {
        let reply =
            pair.agent.http.get(world.url(&format!("/log/consistency?{query}"))).send().await.unwrap();
        assert_eq!(reply.status(), status, "{query}");
    }
}

async fn an_edited_or_deleted_row_is_found_and_named(store: Backend) {
    let mut world = World::without_gateway(store, None).await;
    let node = Served::start(&mut world).await;
    let pair = world.connect("cust-1001").await;
    let paid = pair.pay(&payment("10.00")).await;
    let waiting = id_of(&pair.propose("propose_mandate", &limits(&json!({ "budget": "5.00" }))).await);
    let services = world.services().await;
    let chain = world.chain("cust-1001").await;
    services
        .holds
        .place(&STAFF, &procura_rules::CustomerId::parse("cust-1001").unwrap(), "A subpoena")
        .await
        .unwrap();
    services.disputes.open(&STAFF, &only(&paid), None, Default::default()).await.unwrap();
    pair.accounts().await;
    all_logged(&world).await;
    drop(node);

    let last = world.read().await.head(&chain).await.unwrap();
    let id = id_of(&paid);
    let record = world.read().await.records(&chain, last.length - 2, 2).await.unwrap();
    let forged = RecordBody {
        text: record[1].body.as_ref().unwrap().text.replace("list_accounts", "list_payees"),
        salt: "salt".to_owned(),
    };
    let forged_head = ChainHead { length: last.length - 1, hash: record[0].hash, ..last }.append(
        &chain.to_string(),
        RecordKind::Read,
        forged.hash(),
    );
    let third = format!("{} AND number = 3", rows_of(&chain));
    let tail = format!("{} AND number = {}", rows_of(&chain), last.length);
    let last_core = format!("{} AND number = {}", rows_of(&chain), last.length - 1);
    let leaves = world.read().await.tile(TileId { level: 0, number: 0 }).await.unwrap().unwrap();
    let mut tree = MerkleTree::default();
    leaves.hashes().for_each(|hash| {
        if hash == leaf_hash(&last.hash) { tree.push(&forged_head.hash) } else { tree.push_hash(hash) }
    });
    let tile = tree.tiles().values().next().unwrap();
    let forge_tail = format!(
        "UPDATE records SET body = {}, hash = {} WHERE {tail}",
        world.body_in_sql(&forged),
        world.bytes_in_sql(forged_head.hash.as_bytes())
    );
    let third_body_hash = world.read().await.records(&chain, 2, 1).await.unwrap()[0].body_hash;
    let cases = [
        (world.sql_to_rewrite(&chain, "10.00", "99.00").await, format!("record 3 of {chain} has been changed")),
        (
            format!("UPDATE records SET kind = 'read' WHERE {third}"),
            format!("record 3 of {chain} has been changed"),
        ),
        (
            format!("UPDATE records SET hash = 'x' WHERE {third}"),
            format!("record 3 of {chain} has been changed"),
        ),
        (
            format!("UPDATE records SET body = NULL, body_hash = {}, erased_by = 4 WHERE {third}", world.bytes_in_sql(third_body_hash.as_bytes())),
            format!("record 3 of {chain} has lost its body"),
        ),
        (format!("DELETE FROM records WHERE {third}"), format!("record 3 of {chain} is missing")),
        (format!("DELETE FROM records WHERE {tail}"), "1 of the log's".to_owned()),
        (
            format!("DELETE FROM records WHERE {tail}; DELETE FROM records WHERE {last_core}"),
            format!("record {} of {chain} is missing", last.length - 1),
        ),
        (format!("UPDATE chains SET core_digest = NULL WHERE id = '{chain}'"), format!("the end of {chain}")),
        (forge_tail.clone(), "is not the one that the log has".to_owned()),
        (
            format!("{forge_tail}; UPDATE tiles SET hashes = '{}'", tile.text()),
            "do not add up to the signed checkpoint".to_owned(),
        ),
("DELETE FROM batches WHERE first_leaf = 0".to_owned(), "is not in the log".to_owned()),
        ("DELETE FROM tiles".to_owned(), "is not the one that the log has".to_owned()),
        ("DELETE FROM checkpoint".to_owned(), "checkpoint is gone".to_owned()),
        (
            "UPDATE checkpoint SET note = replace(note, 'localhost', 'elsewhere')".to_owned(),
            "checkpoint is not sound".to_owned(),
        ),
        (
            "UPDATE grants SET body = replace(body, '200000', '900000')".to_owned(),
            format!("{chain} is not as the records have it"),
        ),
        ("UPDATE grants SET body = '{}'".to_owned(), format!("a row of {chain}")),
        ("UPDATE operations SET body = replace(body, 'grocer-9', 'thief')".to_owned(), "op_".to_owned()),
        ("UPDATE operations SET debit = 0".to_owned(), format!("{id} is not as")),
        (
            "UPDATE operations SET body = replace(body, '\"state\":{\"cancelled\"', '\"state\":{\"failed\"')".to_owned(),
            format!("{waiting} is not as"),
        ),
        (format!("DELETE FROM operations WHERE id = '{id}'"), format!("{id} is not as")),
        ("DELETE FROM passkeys".to_owned(), "a key of the customer cust-1001".to_owned()),
        (
            "INSERT INTO passkeys SELECT 'x', 'cust-1002', body FROM passkeys".to_owned(),
            "key of cust-1002, and no record".to_owned(),
        ),
        ("UPDATE grants SET customer = 'cust-1002'".to_owned(), format!("{chain} is not as")),
("UPDATE disputes SET body = replace(body, '\"closed_at\":null', '\"closed_at\":\"2027-01-01T00:00:00Z\"')".to_owned(), "dispute_".to_owned()),
("DELETE FROM holds".to_owned(), "the hold on the customer".to_owned()),
    ];
    let tables = [
        "records",
        "chains",
        "batches",
        "tiles",
        "checkpoint",
        "operations",
        "passkeys",
        "holds",
        "disputes",
    ];
    world
        .sql(
            &tables
                .iter()
                .chain(&["grants"])
                .map(|table| format!("CREATE TABLE was_{table} AS SELECT * FROM {table};"))
                .collect::<String>(),
        )
        .await;
    let undo = tables
        .map(|table| format!("DELETE FROM {table}; INSERT INTO {table} SELECT * FROM was_{table};"))
        .concat();
    for (edit, expected) in cases {
        world.sql(&edit).await;
        let found = services.auditor.audit(|_, _| {}).await.err().map(|error| error.to_string());
        assert!(found.as_ref().is_some_and(|found| found.contains(&expected)), "{edit}: {found:?}");
        world
            .sql(&format!(
                "{undo} UPDATE grants SET customer = 'cust-1001', body = (SELECT body FROM was_grants)"
            ))
            .await;
    }
    assert!(world.cli(&["log", "verify"]).0);

    // Without the key, nobody can have a changed tree signed.
    world.sql("UPDATE tiles SET hashes = 'AAAAAAAA' || substr(hashes, 9)").await;
    let signed = world.read().await.checkpoint().await.unwrap();
    let refused = services
        .packages
        .export(&STAFF, procura_service::packages::PackageScope::Operations(only(&paid)))
        .await
        .err();
    assert!(
        matches!(refused, Some(StaffError::Damaged(_)))
            && world.read().await.checkpoint().await.unwrap() == signed
    );
    let (sound, said) = world.cli(&["log", "verify"]);
    assert!(!sound && said.contains("NOT sound: record 1 of"), "{said}");
}

async fn a_rebuilt_log_passes_verify_and_fails_the_watch(store: Backend) {
    let mut world = World::without_gateway(store, None).await;
    let node = Served::start(&mut world).await;
    let pair = world.connect("cust-1001").await;
    pair.call("no_such_action", &json!({})).await;
    all_logged(&world).await;
    assert!(watch(&world).0);
    let witness = world.services().await;
    drop(node);

    // Somebody with the database and the key drops the last record, and has the gateway sign what is left.
    let rebuild = "DELETE FROM records WHERE number = 2 AND chain = (SELECT first_place FROM chains WHERE id LIKE 'grant%'); \
                   DELETE FROM tiles; DELETE FROM checkpoint; UPDATE batches SET first_leaf = NULL";
    world.sql(rebuild).await;
    assert!(world.cli(&["log", "verify"]).1.contains("checkpoint is gone"));
    let empty =
        Checkpoint::sign("localhost/log", MerkleTree::default().head().unwrap(), &world.key(KeyPurpose::Log))
            .unwrap();
    world.sql(&format!("INSERT INTO checkpoint VALUES (1, '{}')", empty.note())).await;
    assert!(witness.log.advance().await.unwrap_err().to_string().contains("put back"));
    let _node = Served::start(&mut world).await;
    for how in ["and now has", "are not the ones that it had", "are not the ones that it had"] {
        all_logged(&world).await;
        assert!(world.cli(&["log", "verify"]).0);
        let (sound, said) = watch(&world);
        assert!(!sound && said.contains("REWRITTEN") && said.contains(how), "{said}");
        pair.call("no_such_action", &json!({})).await;
    }
    assert!(world.dir.path().join("kept.conflict").exists());
}
