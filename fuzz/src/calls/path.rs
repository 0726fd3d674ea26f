//! One call from its arguments to its outcome, against a bank whose replies are part of the input.

use anyhow::{Context, Result, bail};
use procura_formats::openid4vp::PresentationResponse;
use procura_formats::{Digest, base64url, json};
use procura_rules::app_key::{AppKey, AppSignature};
use procura_rules::application::ApplicantStep;
use procura_rules::bank::CustomerLookup;
use procura_rules::intent::IntentKey;
use procura_rules::operation::{
    ApprovalSignature, AttemptDecision, AttemptPlan, Batch, LaunchParts, Operation, OperationState,
    RecentPayments,
};
use procura_rules::proof::{ProofChallenge, StatusCheckedCredential};
use procura_rules::{Call, Channel, Decision, OperationId, WriteDecision, WriteHistory, decide};
use serde_json::{Value, json};

use crate::credentials::BINDING;
use crate::fixtures::NOW;
use crate::parser::{lines, round_trip};
use crate::recipe::{self, KEYS, SEAL};
use crate::world::{ACCESS, RULES, Replies, caller, from_json, refused, rules_with};

/// A line each: the action, its arguments, and an approval to relay. The bank's replies follow.
pub(super) fn call(input: &[u8]) -> Result<()> {
    let [action, arguments, approval, replies] = lines(input)?;
    let arguments = json::strict(arguments.as_bytes())?;
    let approval = json::strict(approval.as_bytes()).ok();
    let call = Call { channel: Channel::Rest, action: action.to_owned(), arguments: Ok(arguments), approval };
    let bank = Replies(replies);
    let mut decision = decide(&RULES, &caller(true), &call, None, NOW);
    let verdict = loop {
        match decision {
            Decision::LookUp(cleared) => decision = bank.admit(cleared).decide(NOW),
            Decision::Write(write) => {
                break write.decide(WriteHistory::default(), &KEYS, OperationId::random()).0;
            }
            Decision::Read(cleared) => {
                return bank.admit(cleared).or_else(|answer| answer.result).map(drop).map_err(refused);
            }
            Decision::Refuse(answer) => return answer.result.map(drop).map_err(refused),
            Decision::ListOperations(listing) => {
                return listing.decide(&[]).result.map(drop).map_err(refused);
            }
            Decision::Inspect(_)
            | Decision::List(_)
            | Decision::DescribeAccess(_)
            | Decision::RequestAccess(_)
            | Decision::Cancel(_)
            | Decision::Apply(_)
            | Decision::InspectApplication(_)
            | Decision::Converse(_)
            | Decision::Disconnect(_) => return Ok(()),
        }
    };
    let draft = match verdict {
        WriteDecision::Offer(draft) => draft,
        WriteDecision::Answer(answer) => return answer.result.map(drop).map_err(refused),
        WriteDecision::Advance(_) => bail!("there was nothing to advance"),
    };
    assert!(draft.claims().agrees_with_itself());
    let jws = format!(
        "{}.{}.",
        base64url::encode(r#"{"alg":"ES256"}"#),
        base64url::encode(json!(draft.claims()).to_string())
    );
    let (operation, entries) = draft.signed(jws).into_parts();
    entries.iter().for_each(|entry| round_trip(&entry.event));
    assert!(operation.revision().is(operation.revision().hash));
    perform(approve(operation)?, &bank)
}

fn approve(operation: Operation) -> Result<Operation> {
    if *operation.state(NOW) != OperationState::Proposed {
        return Ok(operation);
    }
    let key = recipe::signing_key();
    let customer = ACCESS.grant.customer.clone();
    let signature = base64url::encode(key.sign_bytes(operation.revision().hash.as_bytes())?);
    let intent_key = IntentKey::generate(&RULES, &customer)?;
    let key_id = key.public().thumbprint();
    let enrolled = AppKey { customer, key: key.public().clone(), added_at: NOW };
    let batch = Batch::of_one(&operation);
    let signed = operation.approve(
        &RULES,
        &ApprovalSignature::App(AppSignature { key_id, signature }, vec![enrolled]),
        &batch,
        NOW,
    )?;
    Ok(signed.record(&RULES, &key, &intent_key)?.into_parts().0)
}

fn perform(operation: Operation, bank: &Replies<'_>) -> Result<()> {
    let AttemptPlan::Recheck(cleared) = operation.prepare(&RULES, &ACCESS.grant, ACCESS.epoch, None, NOW)
    else {
        assert!(
            operation.signed_mandate().is_some_and(|mandate| mandate.is_standing()),
            "what was just approved cannot be sent"
        );
        return Ok(());
    };
    let AttemptDecision::Send(launch) =
        bank.admit(*cleared).start(operation, &RecentPayments::default(), NOW)
    else {
        bail!("the bank stopped it");
    };
    let LaunchParts { step, attempt, .. } = launch.into_parts();
    let step =
        step.into_parts().0.apply_bank_update(&RULES, bank.run(attempt), NOW).expect("any reply moves it on");
    round_trip(step.operation().stored_state());
    if let Some(cleared) = step.operation().status_lookup(&RULES, NOW) {
        step.into_parts().0.apply_bank_update(&RULES, bank.admit(cleared), NOW);
    }
    Ok(())
}

/// Checks a wallet's response to a challenge for `subject`.
fn examine(response: &str, mut subject: Value) -> Result<StatusCheckedCredential<'static>> {
    let Some(PresentationResponse::Plain { query, presentation }) =
        PresentationResponse::of_data(&json::strict(response.as_bytes())?)
    else {
        bail!("no presentation");
    };
    let rest = json!({
        "requirement": "identification", "key": "", "asked_by": { "Page": OperationId::random() },
        "expires_at": ACCESS.grant.expires_at, "used": false,
    });
    subject.as_object_mut().expect("it is an object").extend(from_json::<serde_json::Map<_, _>>(rest));
    let challenge: ProofChallenge = from_json(subject);
    let examined =
        challenge.examine(&RULES, Some(&query), &presentation, &BINDING, NOW).ok().context("unsound")?;
    examined.check_status(None, NOW).ok().context("its status is unknown")
}

/// A line each: the action, its arguments, what the applicant types, and their wallet's response. The bank's replies
/// follow.
pub(super) fn application(input: &[u8]) -> Result<()> {
    let [action, arguments, typed, response, replies] = lines(input)?;
    let arguments = Ok(json::strict(arguments.as_bytes())?);
    let call = Call { channel: Channel::Rest, action: action.to_owned(), arguments, approval: None };
    let Decision::Apply(call) = decide(&RULES, &caller(false), &call, None, NOW) else {
        bail!("no application")
    };
    let (_, mut draft) = call.start(None);
    let browser = Digest::of("browser");
    let proof = examine(response, json!({ "application": draft.id }))?.conclude_for_applicant(&[], NOW)?;
    draft.prove_in_browser(&RULES, proof, browser)?;

    let typed = serde_json::from_str(typed)?;
    let offer =
        Replies(replies).admit(draft.request_offer(&RULES, &browser, &typed, NOW)?).map_err(refused)?;
    let offer = offer.sign(serde_json::to_string)?;
    round_trip(&offer.claims);
    assert!(offer.details.typed.iter().all(|line| !line.text.contains(procura_rules::text::is_deceptive)));
    draft.set_offer(&RULES, &browser, Some((typed, offer)), NOW)?;
    assert!(matches!(draft.step(&RULES, None, NOW), Ok(ApplicantStep::Prove { .. })));
    Ok(())
}

/// A line each: a catalog's `reshape` expression, and a reply to apply it to.
pub(super) fn reshape(input: &[u8]) -> Result<()> {
    let [expression, reply] = lines(input)?;
    let catalog = format!(
        "{}\n[actions.read]\ntitle = 'Read'\ndescription = 'Reads.'\nownership = 'public'\nresponse = ['data[].id']\n\
         request = {{ route = 'GET /v1/rows', reshape = {} }}",
        include_str!("reshape.toml"),
        toml::Value::from(expression)
    );
    let rules = rules_with(&catalog)?;
    let call =
        Call { channel: Channel::Rest, action: "read".to_owned(), arguments: Ok(json!({})), approval: None };
    let Decision::Read(cleared) = decide(&rules, &caller(false), &call, None, NOW) else { bail!("no read") };
    Replies(&format!("/v1/rows 200 {reply}"))
        .admit(cleared)
        .or_else(|answer| answer.result)
        .map(drop)
        .map_err(refused)
}

/// A wallet's response, held against the customer. The bank's replies follow it.
pub(super) fn proof(input: &[u8]) -> Result<()> {
    let [response, replies] = lines(input)?;
    let grant = &ACCESS.grant;
    let checked = examine(response, json!({ "grant": grant.id, "customer": grant.customer }))?;
    let customer =
        Replies(replies).admit(CustomerLookup::clear(&RULES, &grant.customer, NOW)).map_err(refused)?;
    let accepted = checked.conclude(&[], &customer, NOW).ok().context("not the customer's")?;
    accepted.proof().identification(&SEAL).expect("what was sealed can be opened");
    Ok(())
}
