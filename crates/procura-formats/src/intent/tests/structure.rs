use super::super::issue::{Disclosures, Envelope};
use super::*;
use IntentError::{Layer1, Layer2, Layer3a};

#[test]
fn the_issuer_signs_nothing_that_would_be_refused() {
    let World { issuer, holder, agent, mut profile, layer1: root, checkout, layer2 } = World::new();
    let pay = |key, audience, checkout, seconds| {
        immediate(key, &root, audience, checkout, &payment(1), life(seconds))
    };
    assert_eq!(pay(&agent, BANK, "c", 1), Err(Layer2(LayerError::WrongKey)));
    assert_eq!(pay(&holder, "", "c", 1), Err(Layer2(LayerError::Claim("aud"))));
    assert_eq!(pay(&holder, BANK, "", 1), Err(Layer2(LayerError::Claim("checkout_jwt"))));
    assert_eq!(pay(&holder, BANK, "c", 0), Err(Layer2(LayerError::Lifetime)));

    let buy = |key, seconds| fulfil(key, &layer2, BANK, &checkout, &payment(1), "pay", life(seconds));
    assert_eq!(buy(&holder, 1), Err(Layer3a(LayerError::WrongKey)));
    assert_eq!(buy(&agent, 3601), Err(Layer3a(LayerError::Lifetime)));

    let key = AgentKey { kid: "k".into(), key: agent.public().clone() };
    for (seconds, cause) in [(900_001, LayerError::Lifetime), (1, LayerError::Mandate)] {
        let envelope = Envelope { audience: BANK, life: life(seconds) };
        let made = issue::open_layer2(&holder, &root, &key, vec![], Disclosures::default(), &envelope);
        assert_eq!(made, Err(Layer2(cause)));
    }
    profile.claims.insert("sub".into(), json!("other"));
    assert_eq!(
        layer1(&issuer, holder.public(), &profile, life(1)),
        Err(Layer1(LayerError::Forbidden("sub")))
    );
}

#[test]
fn a_bad_layer_1_is_refused() {
    let world = World::new();
    let cases: [(Edit, IntentError); 9] = [
        (|all| all["header"]["typ"] = json!("jwt"), Layer1(LayerError::Header("typ"))),
        (|all| remove(&mut all["header"], "kid"), Layer1(LayerError::Header("kid"))),
        (|all| all["claims"]["sd_hash"] = json!("x"), Layer1(LayerError::Forbidden("sd_hash"))),
        (|all| all["claims"]["vct"] = json!("card"), Layer1(LayerError::Claim("vct"))),
        (|all| all["claims"]["_sd_alg"] = json!("sha-1"), Layer1(LayerError::Claim("_sd_alg"))),
        (|all| all["claims"]["exp"] = json!(NOW), Layer1(LayerError::Lifetime)),
        (|all| all["claims"]["..."] = json!(1), Layer1(LayerError::Disclosure)),
        (
            |all| all["claims"]["x"] = (0..20).fold(json!(1), |inner, _| json!([inner])),
            Layer1(LayerError::TooLarge),
        ),
        (|all| all["claims"]["card_id"] = json!("a2"), Layer2(LayerError::Instrument)),
    ];
    for (edit, error) in cases {
        let layer1 = edited(&world.issuer, &world.layer1, edit);
        let rebind = |all: &mut Value| all["claims"]["sd_hash"] = json!(Digest::of(&layer1));
        let layer2 = edited(&world.holder, &world.immediate(), rebind);
        assert_eq!(verify_immediate(&world.keys(), &layer1, &layer2, BANK, at(0)), Err(error));
    }
}

#[test]
fn mandates_must_be_complete_and_in_pairs() {
    fn without(all: &mut Value, mandate: usize, constraint: usize) {
        all["mandates"][mandate]["constraints"].as_array_mut().unwrap().remove(constraint);
    }
    let world = World::new();
    let reference =
        json!({ "type": "mandate.payment.reference", "conditional_transaction_id": Digest::ZERO });
    let open = |edit: &dyn Fn(&mut Value)| world.pairs(&edited(&world.holder, &world.layer2, edit)).err();
    assert_eq!(open(&|all| without(all, 0, 1)), Some(Layer2(LayerError::MissingConstraint("line_items"))));
    assert_eq!(open(&|all| without(all, 1, 1)), Some(Layer2(LayerError::MissingConstraint("amount_range"))));
    let unnamed =
        |all: &mut Value| (0..2).for_each(|each| all["mandates"][each]["cnf"]["jwk"]["kid"] = json!(""));
    assert_eq!(open(&unnamed), Some(Layer2(LayerError::AgentKey)));

    let unpaired = Some(Layer2(LayerError::Pairing));
    assert_eq!(open(&|all| push(&mut all["mandates"][1]["constraints"], reference.clone())), unpaired);
    assert_eq!(open(&|all| all["mandates"] = json!([all["mandates"][1]])), unpaired);
    for kept in [&[0][..], &[0, 0, 1]] {
        let keep =
            |all: &mut Value| all["mandates"] = kept.iter().map(|at| all["mandates"][*at].clone()).collect();
        assert_eq!(world.verify_immediate(&edited(&world.holder, &world.immediate(), keep)).err(), unpaired);
    }
    let pairs = world.pairs(&world.layer2).unwrap();
    assert_eq!(pairs[0].bind(None, None, at(0)).err(), Some(Layer3a(LayerError::Mandate)));
}

#[test]
fn a_layer_is_bounded_and_es256() {
    let world = World::new();
    let layer2 = world.immediate();
    let large = base64url::encode(json!(["salt", "x".repeat(100_000)]).to_string());
    let mut claims = decode(layer2.split('.').nth(1).unwrap());
    claims["copies"] = json!(vec![json!([{ "...": Digest::of(&large) }]); 10]);
    for (text, cause) in [
        (signed(&world.holder, &json!({ "typ": "kb-sd-jwt" }), claims, &[large]), LayerError::TooLarge),
        (format!("{layer2}{}~", "A".repeat(256 * 1024)), LayerError::TooLarge),
        ((0..127).fold(layer2.clone(), |text, each| format!("{text}{each}~")), LayerError::TooLarge),
        (
            format!("{}.{}", base64url::encode(r#"{"alg":"ES384"}"#), layer2.split_once('.').unwrap().1),
            LayerError::Header("alg"),
        ),
    ] {
        assert_eq!(world.verify_immediate(&text), Err(Layer2(cause)));
    }
}
