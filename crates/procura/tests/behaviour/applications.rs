//! Applications by people who are not customers yet, up to their signature. `signed` has what follows it.

mod signed;

use futures_util::future::join_all;
use procura_rules::OperationId;
use procura_rules::record::Chain;
use procura_sandbox::agent::{GatewayReply, SandboxAgent};
use procura_sandbox::browser::{Browser, BrowserPage, Form};
use procura_sandbox::personal::AgentSession;
use procura_sandbox::wallet::{CredentialHolder, NEWCOMERS_DETAILS as TYPED};
use procura_service::packages::PackageScope;
use serde_json::{Value, json};

use crate::evidence::Evidence;
use crate::personal_agent;
use crate::world::{Backend, World};

on_both_stores!(
    a_stranger_opens_an_account_and_then_gives_a_consent_of_their_own,
    the_agent_learns_the_outcome_and_nothing_else,
    one_persons_credential_cannot_finish_anothers_application,
    only_the_browser_that_showed_the_credential_goes_on,
    only_the_terms_on_the_page_can_be_signed,
    what_is_typed_is_checked_and_kept_as_text,
    one_person_can_send_only_so_many,
    strangers_cannot_fill_the_store_or_reach_the_bank,
    an_abandoned_application_is_erased,
    an_application_in_a_session_is_that_users_alone,
);

const APPLY: &str = "apply_for_account";
const NEWCOMER: &str = "newcomer-1";
const ONBOARD: &str = "POST /v1/onboardings";
const SIGN: &str = "Sign and apply";

/// An agent that is signed out, the application that it has started, and its user's browser.
pub(crate) struct Applicant {
    agent: SandboxAgent,
    asked: GatewayReply,
    browser: Browser,
}

fn checking() -> Value {
    json!({ "product": "everyday-checking" })
}

impl World {
    fn stranger(&self) -> SandboxAgent {
        SandboxAgent::public(&self.sandbox, "").unwrap()
    }

    pub(crate) async fn applicant(&self) -> Applicant {
        self.applicant_for(self.stranger(), APPLY, &checking()).await
    }

    async fn applicant_for(&self, agent: SandboxAgent, action: &str, arguments: &Value) -> Applicant {
        let asked = agent.rest(action, arguments).await.unwrap();
        assert_eq!(asked.error(), "proof_required", "{asked:?}");
        Applicant { agent, asked, browser: self.browser("nobody") }
    }

    fn onboardings(&self) -> Vec<Value> {
        let sent = self.bank.requests().into_iter().filter(|it| it.path_and_query == "/v1/onboardings");
        sent.map(|request| request.body.parse().unwrap()).collect()
    }
}

impl Applicant {
    fn url(&self) -> &str {
        self.asked.at("/proof/url")
    }

    pub(crate) fn id(&self) -> OperationId {
        OperationId::parse(self.url().rsplit('/').next().unwrap()).unwrap()
    }

    async fn terms(&self, typed: &[(&str, &str)]) -> BrowserPage {
        self.browser.fill_in_application(self.url(), NEWCOMER, typed).await.unwrap()
    }

    async fn signature(&self) -> Form {
        self.browser.use_passkey(self.terms(&TYPED).await.form(SIGN).unwrap()).unwrap()
    }

    pub(crate) async fn sign(&self) -> BrowserPage {
        self.browser.submit(&self.signature().await).await.unwrap()
    }

    async fn report(&self) -> GatewayReply {
        self.agent.rest("get_operation", &json!({ "operation_id": self.id() })).await.unwrap()
    }

    /// Repeats the call with `holder`'s answer to its challenge.
    async fn prove_by_agent(&self, world: &World, holder: &str, arguments: &Value) -> GatewayReply {
        let requirements = &self.asked.proof_request["credential_requirements"];
        let result = world.sandbox.wallet.present(requirements, &CredentialHolder::of(holder).unwrap());
        let mut agent = self.agent.clone();
        assert_eq!(agent.exchange(&result.unwrap()).await.unwrap().status, 200);
        agent.rest(APPLY, arguments).await.unwrap()
    }

    async fn evidence(&self, world: &World) -> Evidence {
        world.export(PackageScope::Operations([self.id()].into())).await
    }
}

async fn a_stranger_opens_an_account_and_then_gives_a_consent_of_their_own(store: Backend) {
    let world = World::start(store).await;
    let applicant = world.applicant().await;
    assert_eq!(applicant.report().await.at("/status"), "proposed");
    let proven = applicant.prove_by_agent(&world, NEWCOMER, &checking()).await;
    assert_eq!(proven.at("/approval/url"), applicant.url(), "{proven:?}");

    let terms = applicant.terms(&TYPED).await;
    for shown in ["Everyday checking account", "0.10%", "Sandbox Four", "987654320", "Federal law requires"] {
        assert!(terms.text().contains(shown), "{shown}: {}", terms.text());
    }
    assert_eq!(world.asked_bank(ONBOARD), 0);
    let done = applicant.browser.press(&terms, SIGN).await.unwrap();
    assert!(done.text().contains("Your application is accepted"), "{}", done.text());

    let [sent] = world.onboardings().try_into().unwrap();
    let person = &sent["applicant"];
    assert_eq!([&person["family_name"], &person["birth_date"]], ["Four", "1990-04-04"]);
    assert_eq!([&person["tax_number"], &person["address"]["street"]], ["987654320", "4 Quince Street"]);
    assert!(person["document"]["number"].as_str().unwrap().starts_with("SBX-"));
    let stored = world.everything_stored().await;
    assert!(!stored.contains("987654320") && !stored.contains("Quince"));

    let report = applicant.evidence(&world).await.text("report.html");
    assert!(report.contains("Signed by the applicant") && report.contains("4 Quince Street"));
    let listed = world.api("viewer").get(&format!("application?id={}", applicant.id())).await;
    assert_eq!(
        [listed.at("/customer"), listed.at("/identification/person/family_name")],
        ["cust-new-1", "Four"]
    );
    assert!(!listed.body.to_string().contains("987654320"));
    world.services().await.auditor.audit(|_, _| {}).await.unwrap();

    assert!(world.command("log identification cust-new-1").contains("1990-04-04"));
    assert_eq!(world.command("find onb-1").trim(), format!("application {}", applicant.id()));
    for text in [applicant.id().as_str(), "cust-new-1"] {
        assert_eq!(
            world.api("viewer").get(&format!("find?q={text}")).await.body["applications"],
            json!([applicant.id()])
        );
    }

    assert_eq!(world.count("grants").await, 0);
    assert_eq!(applicant.agent.rest("list_accounts", &json!({})).await.unwrap().status, 401);
    let pair = world.connect("cust-new-1").await;
    assert_eq!(pair.accounts().await.at("/data/0/name"), "Everyday checking");
}

async fn the_agent_learns_the_outcome_and_nothing_else(store: Backend) {
    let world = World::start(store).await;
    let refused = world.applicant().await;
    let terms = refused.terms(&[&TYPED[1..], &[("tax_number", "666-12-3456")]].concat()).await;
    let mut told = vec![refused.report().await.body.to_string()];
    told.push(world.browser("agent").open(refused.url()).await.unwrap().html);
    let page = refused.browser.press(&terms, SIGN).await.unwrap();
    assert!(page.text().contains("could not confirm your Social Security number"), "{}", page.text());

    let accepted = world.applicant().await;
    assert!(accepted.sign().await.text().contains("onb-1"));
    for (applicant, status) in [(refused, "failed"), (accepted, "performed")] {
        let report = applicant.report().await;
        assert_eq!(report.at("/status"), status);
        told.extend([
            report.body.to_string(),
            world.browser("agent").open(applicant.url()).await.unwrap().html,
        ]);
    }
    for secret in
        ["Four", "666123456", "987654320", "Quince", "Social Security", "onb-1", "cust-new", "acct-"]
    {
        assert!(told.iter().all(|text| !text.contains(secret)), "{secret}: {told:?}");
    }
}

async fn one_persons_credential_cannot_finish_anothers_application(store: Backend) {
    let world = World::start(store).await;
    let relayed = world.applicant().await;
    relayed.prove_by_agent(&world, NEWCOMER, &checking()).await;
    let begun = world.applicant().await;
    let terms = begun.terms(&TYPED).await;
    for applicant in [&relayed, &begun] {
        let other = world.browser("nobody");
        assert_eq!(other.prove(applicant.url(), "newcomer-2").await.unwrap().status, 403);
        assert!(other.open(applicant.url()).await.unwrap().form("Read the terms").is_err());
    }

    // A proof counts for the application that asked for it, and for the call that started that.
    let savings =
        world.applicant().await.prove_by_agent(&world, NEWCOMER, &json!({ "product": "savings" })).await;
    assert_eq!(
        (savings.error(), &savings.proof_result["error"]),
        ("proof_required", &json!("wrong_application"))
    );
    let holder = CredentialHolder::of(NEWCOMER).unwrap();
    let unproven = world.applicant().await;
    let result =
        world.sandbox.wallet.present(&unproven.asked.proof_request["credential_requirements"], &holder);
    let smuggled = unproven.browser.http.post(world.url("/x401/return")).json(&result.unwrap());
    assert_eq!(unproven.browser.navigate(smuggled).await.unwrap().status, 403);

    begun.browser.press(&terms, SIGN).await.unwrap();
    assert_eq!(world.onboardings()[0]["applicant"]["family_name"], "Four");

    let revoked = world.applicant().await;
    world.sandbox.wallet.revoke(&CredentialHolder::of("newcomer-2").unwrap());
    world.advance("2h");
    assert_eq!(revoked.browser.prove(revoked.url(), "newcomer-2").await.unwrap().status, 403);
}

async fn only_the_browser_that_showed_the_credential_goes_on(store: Backend) {
    let world = World::start(store).await;
    let applicant = world.applicant().await;
    let signature = applicant.signature().await;
    assert_eq!(world.browser("agent").submit(&signature).await.unwrap().status, 409);
    let mut foreign = signature.clone();
    assert_eq!(applicant.browser.submit(foreign.set("form_token", "x")).await.unwrap().status, 403);

    // The applicant moves to another device, and finds nothing there that the first had typed.
    let second = world.browser("nobody");
    let details = second.prove(applicant.url(), NEWCOMER).await.unwrap();
    assert!(!details.html.contains("Quince") && details.form("Read the terms").is_ok());
    assert_eq!(applicant.browser.submit(&signature).await.unwrap().status, 409);

    let signature = applicant.signature().await;
    world.advance("31m");
    assert_eq!(applicant.browser.submit(&signature).await.unwrap().status, 409);
    assert_eq!(world.asked_bank(ONBOARD), 0);
}

async fn only_the_terms_on_the_page_can_be_signed(store: Backend) {
    let mut world = World::start(store).await;
    world.edit("catalog.toml", "under your deposit account agreement", "under your new agreement");
    let reworded = world.start_node().await;
    let applicant = world.applicant().await;
    let browser = &applicant.browser;
    let terms = applicant.terms(&TYPED).await;
    let signed = browser.use_passkey(terms.form(SIGN).unwrap()).unwrap();
    let too_late = browser.http.post(format!("{reworded}{}", signed.action.path())).form(&signed.fields);
    assert_eq!(browser.navigate(too_late).await.unwrap().status, 409);

    let by_another_key = world.browser("nobody").use_passkey(terms.form(SIGN).unwrap()).unwrap();
    assert_eq!(browser.submit(&by_another_key).await.unwrap().status, 409);

    let of_old_terms = browser.use_passkey(terms.form(SIGN).unwrap()).unwrap();
    let mut details =
        browser.press(&terms, "Change your details").await.unwrap().form("Read the terms").unwrap();
    let terms = browser.submit(details.set("field_city", "Troy")).await.unwrap();
    assert_eq!(browser.submit(&of_old_terms).await.unwrap().status, 409);

    world.api("administrator").act("read_only", json!({ "on": true, "reason": "A drill" })).await;
    assert_eq!(browser.press(&terms, SIGN).await.unwrap().status, 409);
    assert_eq!(world.asked_bank(ONBOARD), 0);
    world.api("administrator").act("read_only", json!({ "on": false, "reason": "It is over" })).await;
    browser.press(&terms, SIGN).await.unwrap();
    let address = json!({ "street": "4 Quince Street", "city": "Troy", "state": "NY", "zip": "12207" });
    assert_eq!(world.onboardings()[0]["applicant"]["address"], address);
}

async fn what_is_typed_is_checked_and_kept_as_text(store: Backend) {
    let world = World::start(store).await;
    let applicant = world.applicant().await;
    let browser = &applicant.browser;
    let mut form = browser.prove(applicant.url(), NEWCOMER).await.unwrap().form("Read the terms").unwrap();
    let street = r#"<b>4</b> "Quince" {applicant.tax_number}"#;
    form.set("field_tax_number", "98765432").set("field_street", street).set("field_zip", "twelve");
    let again = browser.submit(&form).await.unwrap();
    assert_eq!((again.status, again.html.matches("aria-invalid").count()), (400, 4));
    assert!(again.text().contains("Use only digits") && !again.html.contains("<b>"));
    assert_eq!(world.asked_bank("GET /v1/products"), 0);

    let mut form = again.form("Read the terms").unwrap();
    form.set("field_tax_number", " ９８７ 65–4320").set("field_zip", "12207-1234");
    form.set("field_city", "Albany\r\n").set("field_state", "NY");
    world.bank.set_unavailable(true);
    assert!(browser.submit(&form).await.unwrap().html.contains("12207-1234"));
    world.bank.set_unavailable(false);
    world.advance("1m");
    let terms = browser.submit(&form).await.unwrap();
    browser.press(&browser.press(&terms, "Make a passkey").await.unwrap(), SIGN).await.unwrap();
    let sent = &world.onboardings()[0]["applicant"];
    assert_eq!(sent["tax_number"], "987654320");
    assert_eq!(
        sent["address"],
        json!({ "street": street, "city": "Albany", "state": "NY", "zip": "122071234" })
    );
    assert!(!applicant.evidence(&world).await.text("report.html").contains("<b>"));
}

async fn one_person_can_send_only_so_many(store: Backend) {
    let world = World::start(store).await;
    let try_number = async |number: &str| {
        let applicant = world.applicant().await;
        let terms = applicant.terms(&[&TYPED[1..], &[("tax_number", number)]].concat()).await;
        applicant.browser.press(&terms, SIGN).await.unwrap().text()
    };
    for number in ["666000001", "666000002", "666000003"] {
        assert!(try_number(number).await.contains("was not accepted"));
    }
    assert!(try_number("987654320").await.contains("as many applications as we take in a day"));
    assert_eq!(world.asked_bank(ONBOARD), 3);
    world.advance("25h");
    assert!(try_number("987654320").await.contains("is accepted"));
}

async fn strangers_cannot_fill_the_store_or_reach_the_bank(store: Backend) {
    let edit = |world: &World| {
        world.edit("procura.toml", "applications = 0", "applications = 2");
        world.edit("procura.toml", "signed_out_calls = 0", "signed_out_calls = 20");
    };
    let world = World::start_with(store, edit).await;
    let applicant = world.applicant().await;
    let mut errors = Vec::new();
    for _ in 0..6 {
        errors.push(applicant.agent.rest(APPLY, &checking()).await.unwrap().error().to_owned());
    }
    assert!(errors.iter().filter(|error| *error == "rate_limited").count() >= 3, "{errors:?}");

    // Each view of the page stores a challenge.
    let views = join_all((0..40).map(|_| applicant.browser.open(applicant.url()))).await;
    assert!(views.into_iter().any(|page| page.unwrap().status == 429));
    let details = applicant.browser.http.post(format!("{}/details", applicant.url())).form(&TYPED);
    assert_eq!(applicant.browser.navigate(details).await.unwrap().status, 409);
    assert_eq!((world.bank.requests().len(), world.count("applications").await), (0, 0));
}

async fn an_abandoned_application_is_erased(store: Backend) {
    let world = World::start(store).await;
    let declined = world.applicant().await;
    let page = declined.browser.press(&declined.terms(&TYPED).await, "Decline").await.unwrap();
    assert!(page.text().contains("withdrawn"), "{}", page.text());
    assert_eq!(declined.report().await.at("/status"), "declined");

    let abandoned = world.applicant().await;
    let signature = abandoned.signature().await;
    let stored = world.everything_stored().await;
    assert!(["Four", "Quince", "987654320"].iter().all(|trace| !stored.contains(trace)));
    assert!(!format!("{:?}", world.entries(&Chain::Public).await).contains("op_"));
    world.advance("25h");
    assert_eq!(abandoned.browser.submit(&signature).await.unwrap().status, 410);
    assert_eq!(abandoned.report().await.at("/status"), "expired");
    world.sweep().await;
    // Only how each ended is left, for its agent.
    assert_eq!(world.count("tickets").await, 2);
    world.advance("49h");
    world.sweep().await;
    assert_eq!((world.count("tickets").await, world.asked_bank(ONBOARD)), (0, 0));
}

async fn an_application_in_a_session_is_that_users_alone(store: Backend) {
    let (world, pair) = personal_agent::start(store, |_| {}).await;
    let applicant = world.applicant_for(pair.agent.clone(), APPLY, &checking()).await;
    applicant.sign().await;
    let query = json!({ "operation_id": applicant.id() });
    let other_user = personal_agent::in_session(&pair, Some(AgentSession::new("another").unwrap()));
    for agent in [other_user.agent, world.stranger()] {
        assert_eq!(agent.rest("get_operation", &query).await.unwrap().error(), "sign_in_required");
    }
    assert_eq!(applicant.report().await.at("/status"), "performed");
    assert!(applicant.evidence(&world).await.text("report.html").contains("/agent.json"));
}
