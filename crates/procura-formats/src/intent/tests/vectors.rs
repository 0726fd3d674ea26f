//! The vectors that verifiable-intent-js made with the specification's reference implementation.

use std::io::Write as _;

use super::super::verify::{Expected, Intent, Presented};
use super::*;
use crate::jose::JoseError;

fn load(test: &str) -> Option<Value> {
    let Some(shared) = std::env::var_os("PROCURA_SHARED") else {
        // Written past the test harness, which would hide `eprintln!`.
        writeln!(std::io::stderr(), "skipped: the {test} vectors need PROCURA_SHARED").unwrap();
        return None;
    };
    let path = std::path::Path::new(&shared).join("vectors/verifiable-intent/vectors.json");
    Some(serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap())
}

fn cases<'a>(vectors: &'a Value, kind: &str, count: usize) -> &'a [Value] {
    let cases = vectors["verification_conformance"][kind].as_array().unwrap();
    assert_eq!(cases.len(), count);
    cases
}

/// The chain's verdict, which is all that the reference gives, and inside it that of the constraints.
fn verdict(case: &Value, kid: &Value) -> Result<Result<(), IntentError>, IntentError> {
    let mut jwk = case["issuer_public"].clone();
    jwk["kid"] = kid.clone();
    let keys: KeySet = read(&json!({ "keys": [jwk] }));
    let now = Timestamp::from_second(read(&case["current_time"])).unwrap();
    let text = |name: &str| case[name].as_str();
    let expected = |layer: &str| Expected {
        audience: text(&format!("expected_{layer}_aud")),
        nonce: text(&format!("expected_{layer}_nonce")),
    };
    let presented = |side: &str| {
        let layer = format!("l3_{side}");
        let view = text(&format!("l2_{side}_serialized"));
        text(&layer).map(|token| Presented { token, view, expected: expected(&layer) })
    };
    match verify::intent(&keys, text("l1").unwrap(), text("l2").unwrap(), expected("l2"), now)? {
        Intent::Immediate(_) => Ok(Ok(())),
        Intent::Autonomous(pairs) => {
            Ok(pairs[0].bind(presented("payment"), presented("checkout"), now)?.check(Usage::default(), now))
        }
    }
}

#[test]
fn chains() {
    use IntentError::{Constraints, Layer1, Layer2, Layer3a};

    let Some(vectors) = load("chain") else { return };
    for case in cases(&vectors, "chain_scenarios", 14) {
        let name = case["name"].as_str().unwrap();
        let ours = verdict(case, &vectors["keys"]["issuer"]["kid"]);
        // There is no way to skip the issuer's signature.
        assert_eq!(
            ours.is_ok(),
            case["expected_valid"] == true && name != "autonomous_skip_issuer_ok",
            "{name}"
        );
        let reason = match name {
            "immediate_valid" => Ok(Ok(())),
            // Its checkout names no merchant, and its layer 3b has no line items.
            "autonomous_valid" => Ok(Err(Constraints(vec![Violation::Merchant, Violation::Items]))),
            "immediate_wrong_aud" => Err(Layer2(LayerError::Unexpected("aud"))),
            "immediate_wrong_nonce" => Err(Layer2(LayerError::Unexpected("nonce"))),
            "immediate_expired" | "autonomous_l3_expired" => Err(Layer2(LayerError::Expired)),
            "immediate_iat_future" => Err(Layer1(LayerError::Early)),
            "immediate_tampered_l1" => Err(Layer1(JoseError::BadSignature.into())),
            "immediate_missing_issuer_key" | "autonomous_skip_issuer_ok" => {
                Err(Layer1(JoseError::UnknownKey.into()))
            }
            "immediate_duplicate_l1_sd" => Err(Layer1(LayerError::Repeated)),
            "autonomous_swapped_l3" => Err(Layer3a(LayerError::Binding)),
            "autonomous_wrong_l3_aud" => Err(Layer3a(LayerError::Unexpected("aud"))),
            "autonomous_split_agent" => Err(Layer2(LayerError::AgentKey)),
            _ => panic!("{name} is new"),
        };
        assert_eq!(ours, reason, "{name}");
    }
}

#[test]
fn constraints() {
    let Some(vectors) = load("constraint") else { return };
    for case in cases(&vectors, "constraint_cases", 12) {
        let found = constraints::violations(&case["constraints"], &case["fulfillment"]);
        // There is no permissive mode.
        let satisfied = case["expected"]["satisfied"] == true && case["name"] != "unknown_permissive";
        assert_eq!(found.is_empty(), satisfied, "{}", case["name"]);
    }
}

/// These cases are fragments, so each is signed into a whole chain.
#[test]
fn bindings() {
    let Some(vectors) = load("binding") else { return };
    let mut world = World::new();
    let overlay = |mandate: &mut Value, fragment: &Value| {
        mandate.as_object_mut().unwrap().extend(fragment.as_object().unwrap().clone());
    };
    world.checkout = read(&vectors["shared"]["checkout_jwt"]);
    for case in cases(&vectors, "integrity_cases", 6) {
        let (error, reason) = match case["kind"].as_str().unwrap() {
            "checkout_hash" => {
                let layer2 = edited(&world.holder, &world.immediate(), |all| {
                    overlay(&mut all["mandates"][0], &case["checkout_mandate"]);
                    overlay(&mut all["mandates"][1], &case["payment_mandate"]);
                });
                (world.verify_immediate(&layer2).err(), IntentError::Layer2(LayerError::Pairing))
            }
            "l3_xref" => {
                let good = world.fulfil(&payment(1));
                let sent = [(&good.layer3a, "l3_payment_claims"), (&good.layer3b, "l3_checkout_claims")];
                let sent = sent.map(|(token, name)| {
                    edited(&world.agent, token, |all| {
                        overlay(&mut all["mandates"][0], &case[name]["delegate_payload"][0])
                    })
                });
                let [a, b] = sent.each_ref().map(|token| Presented {
                    token,
                    view: None,
                    expected: Expected::default(),
                });
                let error = world.pairs(&world.layer2).unwrap()[0].bind(Some(a), Some(b), at(0)).err();
                (error, IntentError::Layer3b(LayerError::CheckoutHash))
            }
            "l2_ref" => {
                let checkout: String = read(&case["checkout_disclosure"]);
                let instrument = payment(0).payment_instrument;
                let mut mandate =
                    json!({ "cnf": decode(&checkout)[1]["cnf"], "payment_instrument": instrument });
                overlay(&mut mandate, &case["payment_mandate"]);
                let jwt: Vec<_> = world.layer2.split('.').take(2).map(decode).collect();
                let disclosures = [checkout, base64url::encode(json!(["salt", mandate]).to_string())];
                let layer2 = signed(&world.holder, &jwt[0], jwt[1].clone(), &disclosures);
                (world.pairs(&layer2).err(), IntentError::Layer2(LayerError::Pairing))
            }
            kind => panic!("{kind} is new"),
        };
        assert_eq!(error, (case["expected_valid"] == false).then_some(reason), "{}", case["name"]);
    }
}
