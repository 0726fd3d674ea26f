//! Logins that must not count: old ones, revoked ones, and those of a customer id's next holder.

use procura_rules::CustomerId;
use procura_rules::record::{Event, Initiator};
use procura_sandbox::browser::{Browser, BrowserPage};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use url::Url;

use crate::host::Host;
use crate::login::{DISCOVERY, discovery, start};
use crate::world::{ALL_SCOPES, Backend, Pair, World, with};

pub(crate) const CUSTOMER: &str = "cust-1001";
const THIRTY_DAYS_SECS: i64 = 30 * 24 * 3600;

/// A provider that answers each request as the test says, whatever the request asked for.
pub(crate) struct Provider<'a> {
    world: &'a World,
    host: &'a Host,
    /// How far its clock is ahead of the gateway's.
    ahead_secs: i64,
}

impl<'a> Provider<'a> {
    pub(crate) fn new(world: &'a World, host: &'a Host) -> Self {
        Self { world, host, ahead_secs: 0 }
    }

    fn now(&self) -> i64 {
        self.world.now().as_second() + self.ahead_secs
    }

    /// The claims of a login with a second factor that is made now.
    fn fresh(&self) -> Value {
        json!({ "sub": CUSTOMER, "acr": "mfa", "auth_time": self.now(), "groups": ["administrator"] })
    }

    /// Answers the request that `asked` stopped at, and returns where the browser ends up.
    async fn answer(&self, browser: &Browser, asked: &BrowserPage, login: &Value) -> BrowserPage {
        browser.open(self.callback(asked, login).as_str()).await.unwrap()
    }

    /// Makes an ID token ready, and returns the address that the browser is sent back to.
    fn callback(&self, asked: &BrowserPage, login: &Value) -> Url {
        assert_eq!(asked.url.path(), "/auth", "{}", asked.text());
        let mut claims = json!({
            "iss": self.host.origin, "aud": asked.param("client_id"), "nonce": asked.param("nonce"),
            "iat": self.now(), "exp": self.now() + 300,
        });
        claims.as_object_mut().unwrap().extend(login.as_object().unwrap().clone());
        self.host.put("/token", json!({ "id_token": self.host.key.sign("JWT", &claims).unwrap() }));
        let state = asked.param("state").unwrap();
        let response = [("code", "any"), ("iss", &self.host.origin), ("state", &state)];
        Url::parse_with_params(&asked.param("redirect_uri").unwrap(), response).unwrap()
    }

    /// Opens the account page in a browser that has no session, and answers once.
    pub(crate) async fn log_in(&self, browser: &Browser, login: &Value) -> BrowserPage {
        self.answer(browser, &browser.open(&self.world.url("/account")).await.unwrap(), login).await
    }

    /// Asserts that `login` is asked for once more, and is then refused. Returns the page that says so.
    async fn assert_refused(&self, login: &Value) -> BrowserPage {
        let browser = self.world.browser(CUSTOMER);
        let asked_again = self.log_in(&browser, login).await;
        assert_eq!(asked_again.param("prompt").as_deref(), Some("login"), "{login}: {}", asked_again.url);
        let page = self.answer(&browser, &asked_again, login).await;
        assert_eq!((page.status, page.url.path()), (403, "/login/callback"), "{login}");
        assert_eq!(browser.open(&self.world.url("/account")).await.unwrap().url.path(), "/auth");
        page
    }

    pub(crate) async fn connect(&self, login: &Value) -> Pair {
        let mut pair = self.world.pair(CUSTOMER).await;
        assert!(is_signed_in(&self.log_in(&pair.customer, login).await));
        pair.sign_in(ALL_SCOPES, |_| {}).await;
        pair
    }
}

fn is_signed_in(page: &BrowserPage) -> bool {
    page.form("Sign out").is_ok()
}

pub(crate) fn customer() -> CustomerId {
    CustomerId::parse(CUSTOMER).unwrap()
}

pub(crate) fn set(world: &World, line: &str) {
    world.edit("procura.toml", "[login]\n", &format!("[login]\n{line}\n"));
}

/// Has `host` answer the catalog's POST to `path`, in place of the sandbox bank.
pub(crate) fn send_to_host(world: &World, host: &Host, path: &str) {
    let service =
        format!("[services.host]\nurl = \"{}\"\nca = {:?}\n[login]\n", host.origin, host.certificate());
    world.edit("procura.toml", "[login]\n", &service);
    let route = format!("route = \"POST {path}\"");
    world.edit("catalog.toml", &route, &format!("service = \"host\", {route}"));
}

pub(crate) async fn as_staff(world: &World, action: &str) {
    world.api("administrator").act(action, json!({ "customer": CUSTOMER, "reason": "They rang us" })).await;
}

pub(crate) fn log(world: &World) -> String {
    std::fs::read_to_string(world.dir.path().join("log")).unwrap()
}

on_both_stores!(
    an_old_login_is_asked_for_again_once_and_gets_no_session,
    a_customer_whose_login_is_refused_can_still_turn_agents_off,
    an_old_login_does_not_sign_staff_in,
    a_provider_that_never_gives_auth_time_is_made_to_log_in_anew,
    auth_time_cannot_be_left_out_by_a_provider_that_gives_it,
    no_login_from_before_a_lost_phone_counts_however_the_clocks_differ,
    no_login_from_before_staff_stepped_in_counts,
    a_login_that_got_a_session_stays_revoked_on_a_node_whose_clock_is_ahead,
    a_form_that_is_held_back_until_its_session_has_ended_is_refused,
    a_claim_that_can_pass_to_another_person_is_refused_at_start,
    an_address_is_no_customer_id_under_any_claim,
    agents_that_were_connected_under_an_address_are_disconnected_at_start,
    the_next_holder_of_an_id_inherits_nothing,
    staff_can_accept_a_customers_new_subject,
    a_bank_that_never_reuses_ids_may_give_one_several_subjects,
    a_login_history_is_kept_only_while_it_guards_something,
);

async fn an_old_login_is_asked_for_again_once_and_gets_no_session(store: Backend) {
    let (world, host) = start(store, |_, _| {}).await;
    let provider = Provider::new(&world, &host);
    for age_secs in [THIRTY_DAYS_SECS, 31 * 60, -3600] {
        provider.assert_refused(&with(provider.fresh(), "auth_time", provider.now() - age_secs)).await;
    }
    assert_eq!(world.count("visits").await, 0);

    // The second request leads to the consent page that the first was for.
    let pair = world.pair(CUSTOMER).await;
    let asked = pair.open(pair.agent.begin_sign_in(ALL_SCOPES).unwrap().url.as_str()).await;
    assert_eq!((asked.param("max_age").as_deref(), asked.param("prompt")), (Some("1800"), None));
    let old = with(provider.fresh(), "auth_time", provider.now() - THIRTY_DAYS_SECS);
    let asked_again = provider.answer(&pair.customer, &asked, &old).await;
    assert_eq!(asked_again.param("acr_values").as_deref(), Some("mfa"));
    assert!(provider.answer(&pair.customer, &asked_again, &provider.fresh()).await.form("Allow").is_ok());

    let recent = with(provider.fresh(), "auth_time", provider.now() - 20 * 60);
    assert!(is_signed_in(&provider.log_in(&world.browser(CUSTOMER), &recent).await));
}

async fn a_customer_whose_login_is_refused_can_still_turn_agents_off(store: Backend) {
    let (world, host) = start(store, |_, _| {}).await;
    let provider = Provider::new(&world, &host);
    let login = provider.fresh();
    let pair = provider.connect(&login).await;
    world.advance("31m");
    let page = provider.assert_refused(&login).await;
    assert!(!page.text().contains("Budget Agent"));

    let mut forged = page.form("Turn off all agents").unwrap();
    assert_eq!(pair.customer.submit(forged.set("token", CUSTOMER)).await.unwrap().status, 403);
    world.advance("31m");
    assert_eq!(pair.customer.press(&page, "Turn off all agents").await.unwrap().status, 403);
    assert_eq!(world.read().await.open_grants(&customer()).await.unwrap().len(), 1);

    let page = provider.assert_refused(&login).await;
    let done = pair.customer.press(&page, "Turn off all agents").await.unwrap();
    assert!(done.text().contains("All your agents are turned off"), "{}", done.text());
    assert!(world.read().await.open_grants(&customer()).await.unwrap().is_empty());
}

async fn an_old_login_does_not_sign_staff_in(store: Backend) {
    let (world, host) = start(store, |_, _| {}).await;
    let provider = Provider::new(&world, &host);
    let staff_browser = world.staff_browser("administrator");
    let old = with(provider.fresh(), "auth_time", provider.now() - THIRTY_DAYS_SECS);

    let asked = world.staff_page(&staff_browser, "/").await;
    assert_eq!(asked.param("max_age").as_deref(), Some("3600"));
    let asked_again = provider.answer(&staff_browser, &asked, &old).await;
    assert_eq!(asked_again.param("prompt").as_deref(), Some("login"));
    assert_eq!(provider.answer(&staff_browser, &asked_again, &old).await.status, 403);

    let asked = world.staff_page(&staff_browser, "/").await;
    assert!(is_signed_in(&provider.answer(&staff_browser, &asked, &provider.fresh()).await));
}

async fn a_provider_that_never_gives_auth_time_is_made_to_log_in_anew(store: Backend) {
    let (world, host) = start(store, |_, _| {}).await;
    let provider = Provider::new(&world, &host);
    let login = json!({ "sub": CUSTOMER, "acr": "mfa" });
    let browser = world.browser(CUSTOMER);
    let asked_again = provider.log_in(&browser, &login).await;
    assert_eq!(asked_again.param("prompt").as_deref(), Some("login"));
    let account = provider.answer(&browser, &asked_again, &login).await;
    assert!(is_signed_in(&account));
    assert_eq!(account.form("Add a passkey").unwrap().action.path(), "/account/passkeys/log-in");

    // The next customer is not made to log in twice.
    let browser = world.browser(CUSTOMER);
    let asked = browser.open(&world.url("/account")).await.unwrap();
    assert_eq!(asked.param("prompt").as_deref(), Some("login"));
    assert!(is_signed_in(&provider.answer(&browser, &asked, &login).await));
}

/// Whoever holds a browser can take `max_age` and `prompt` out of the request, and then a provider may leave it out.
async fn auth_time_cannot_be_left_out_by_a_provider_that_gives_it(store: Backend) {
    let without = json!({ "sub": CUSTOMER });
    let (world, host) = start(store, |_, _| {}).await;
    let provider = Provider::new(&world, &host);
    provider.connect(&provider.fresh()).await;
    provider.assert_refused(&without).await;

    let lists_it = |_: &World, host: &Host| {
        host.put(DISCOVERY, with(discovery(host), "claims_supported", json!(["sub", "auth_time"])));
    };
    let (world, host) = start(store, lists_it).await;
    Provider::new(&world, &host).assert_refused(&without).await;
}

async fn no_login_from_before_a_lost_phone_counts_however_the_clocks_differ(store: Backend) {
    for ahead_secs in [0, 40, -40] {
        let (world, host) = start(store, |_, _| {}).await;
        let provider = Provider { world: &world, host: &host, ahead_secs };
        let laptop = world.browser(CUSTOMER);
        let earlier = with(provider.fresh(), "auth_time", provider.now() - 60);
        let account = provider.log_in(&laptop, &earlier).await;
        // The phone logs in at the provider in the very second of the report, and the gateway has not seen that login.
        let on_phone = provider.fresh();
        laptop.press(&account, "I lost my phone").await.unwrap();

        // The owner comes straight back, and logs in once.
        let asked = laptop.open(&world.url("/account")).await.unwrap();
        assert_eq!(asked.param("prompt").as_deref(), Some("login"));
        let account = provider.answer(&laptop, &asked, &provider.fresh()).await;
        provider.assert_refused(&on_phone).await;
        let account = laptop.press(&account, "Add a passkey").await.unwrap();
        assert!(account.text().contains("Passkey added on"), "{ahead_secs}: {}", account.text());
    }
}

async fn no_login_from_before_staff_stepped_in_counts(store: Backend) {
    for action in ["reset_keys", "disconnect_customer"] {
        let (mut world, host) = start(store, |_, _| {}).await;
        let other_node = world.start_node().await;
        let provider = Provider::new(&world, &host);
        let earlier = provider.fresh();
        let pair = provider.connect(&earlier).await;
        as_staff(&world, action).await;

        // The owner comes straight back, to another node, and is asked to log in just once.
        let mut asked = pair.account().await;
        let callback = format!("{other_node}/login/callback");
        let others: Vec<_> = asked.url.query_pairs().into_owned().collect();
        asked.url.query_pairs_mut().clear().append_pair("redirect_uri", &callback).extend_pairs(others);
        let asked_again = provider.answer(&pair.customer, &asked, &earlier).await;
        assert!(is_signed_in(&provider.answer(&pair.customer, &asked_again, &provider.fresh()).await));
        provider.assert_refused(&earlier).await;
    }
}

async fn a_login_that_got_a_session_stays_revoked_on_a_node_whose_clock_is_ahead(store: Backend) {
    let (world, host) = start(store, |_, _| {}).await;
    let provider = Provider::new(&world, &host);
    let login = provider.fresh();
    provider.connect(&login).await.press("I lost my phone").await;
    world.advance("45s");
    Provider { ahead_secs: -45, ..provider }.assert_refused(&login).await;
}

async fn a_form_that_is_held_back_until_its_session_has_ended_is_refused(store: Backend) {
    let (world, host) = start(store, |_, _| {}).await;
    let provider = Provider::new(&world, &host);
    let pair = world.pair(CUSTOMER).await;
    let callback = provider.callback(&pair.account().await, &provider.fresh());
    let signed_in = pair.customer.http.get(callback).send().await.unwrap();
    let session = signed_in.cookies().find(|cookie| cookie.name() == "procura_visit").unwrap();
    let consent = pair.open(pair.agent.begin_sign_in(ALL_SCOPES).unwrap().url.as_str()).await;
    let form = consent.form("Allow").unwrap();
    let body = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(&form.fields).finish();

    let head = format!(
        "POST {} HTTP/1.1\r\nHost: {}\r\nCookie: procura_visit={}\r\nExpect: 100-continue\r\n\
         Content-Type: application/x-www-form-urlencoded\r\nContent-Length: {}\r\n\r\n",
        form.action.path(),
        form.action.authority(),
        session.value(),
        body.len()
    );
    let socket = TcpStream::connect(("127.0.0.1", form.action.port().unwrap())).await.unwrap();
    let (reader, mut writer) = socket.into_split();
    let mut lines = BufReader::new(reader).lines();
    writer.write_all(head.as_bytes()).await.unwrap();
    // The gateway asks for the body once it has accepted the session.
    assert_eq!(lines.next_line().await.unwrap().unwrap(), "HTTP/1.1 100 Continue");
    assert_eq!(lines.next_line().await.unwrap().unwrap(), "");

    as_staff(&world, "disconnect_customer").await;
    writer.write_all(body.as_bytes()).await.unwrap();
    assert_eq!(lines.next_line().await.unwrap().unwrap(), "HTTP/1.1 403 Forbidden");
    assert_eq!(world.count("grants").await, 0);
}

async fn a_claim_that_can_pass_to_another_person_is_refused_at_start(store: Backend) {
    let mut world = World::without_gateway(store, None).await;
    let original = std::fs::read_to_string(world.sandbox.config_path()).unwrap();
    for (claim, never_reused, is_accepted) in [
        ("email", false, false),
        ("phone_number", false, false),
        ("phone_number", true, false),
        ("preferred_username", false, false),
        ("preferred_username", true, true),
        ("mobile_banking_id", false, true),
    ] {
        std::fs::write(world.sandbox.config_path(), &original).unwrap();
        set(&world, &format!("customer_claim = \"{claim}\"\ncustomer_ids_never_reused = {never_reused}"));
        let (passed, said) = world.cli(&["check"]);
        assert_eq!(passed, is_accepted, "{claim}: {said}");
        if !is_accepted {
            assert!(said.contains("customer_claim = \"sub\""), "{said}");
            assert!(world.sandbox.start_gateway().await.is_err());
        }
    }
}

async fn an_address_is_no_customer_id_under_any_claim(store: Backend) {
    let (world, host) = start(store, |world, _| set(world, "customer_claim = \"login_id\"")).await;
    let provider = Provider::new(&world, &host);
    for id in ["one@bank.example", "+15550100123", "5550100123"] {
        let login = with(with(provider.fresh(), "phone_number", "5550100123"), "login_id", id);
        assert_eq!(provider.log_in(&world.browser(CUSTOMER), &login).await.status, 502, "{id}");
    }
    let login = with(provider.fresh(), "login_id", 5_550_100_124_u64);
    assert!(is_signed_in(&provider.log_in(&world.browser(CUSTOMER), &login).await));
}

/// The bank's API takes every id for that of its first customer.
pub(crate) fn accept_any_id(world: &World) {
    let route = "route = \"GET /v1/customers/cust-1001\", query = { id = \"{customer.id}\" }";
    world.edit("catalog.toml", "route = \"GET /v1/customers/{customer.id}\"", route);
}

async fn agents_that_were_connected_under_an_address_are_disconnected_at_start(store: Backend) {
    let never_reused = "customer_ids_never_reused = true";
    let (mut world, host) = start(store, |world, _| {
        set(world, never_reused);
        accept_any_id(world);
    })
    .await;
    let provider = Provider::new(&world, &host);
    let by_number = provider.connect(&provider.fresh()).await;
    let by_address = provider.connect(&with(provider.fresh(), "sub", "one@bank.example")).await;
    world.start_node().await;
    assert_eq!(by_address.accounts().await.status, 200);

    world.edit("procura.toml", never_reused, "");
    world.start_node().await;
    assert_eq!((by_address.accounts().await.status, by_number.accounts().await.status), (401, 200));
}

/// A login that has the customer's id in the claim `number`, by the person whom the provider calls `sub`.
pub(crate) fn holder(provider: &Provider<'_>, sub: &str) -> Value {
    with(with(provider.fresh(), "number", CUSTOMER), "sub", sub)
}

async fn the_next_holder_of_an_id_inherits_nothing(store: Backend) {
    let (world, host) = start(store, |world, _| set(world, "customer_claim = \"number\"")).await;
    let provider = Provider::new(&world, &host);
    let earlier = provider.connect(&holder(&provider, "alice")).await;
    earlier.press("Add a passkey").await;

    let page = provider.log_in(&world.browser(CUSTOMER), &holder(&provider, "bob")).await;
    assert!(page.status == 403 && page.text().contains("contact us"), "{}", page.text());
    assert_eq!((earlier.accounts().await.status, world.count("visits").await), (401, 0));
    let entries = world.entries(&world.chain(CUSTOMER).await).await;
    assert!(entries.iter().any(|entry| entry.event == Event::Disconnect { by: Initiator::Gateway }));
    assert_eq!(provider.log_in(&world.browser(CUSTOMER), &holder(&provider, "bob")).await.status, 403);
}

async fn staff_can_accept_a_customers_new_subject(store: Backend) {
    let (world, host) = start(store, |world, _| set(world, "customer_claim = \"number\"")).await;
    let provider = Provider::new(&world, &host);
    let status_of = async |sub: &str| {
        world.advance("10s");
        provider.log_in(&world.browser(CUSTOMER), &holder(&provider, sub)).await.status
    };
    provider.connect(&holder(&provider, "old")).await.press("Add a passkey").await;

    // A reset for some other reason hands the id to nobody, be it before a refusal or long after one.
    as_staff(&world, "reset_keys").await;
    assert_eq!(status_of("new").await, 403);
    world.advance("25h");
    as_staff(&world, "reset_keys").await;
    assert_eq!(status_of("new").await, 403);

    as_staff(&world, "reset_keys").await;
    assert_eq!(
        [status_of("stranger").await, status_of("old").await, status_of("new").await],
        [403, 403, 200]
    );
}

async fn a_bank_that_never_reuses_ids_may_give_one_several_subjects(store: Backend) {
    let settings = "customer_claim = \"number\"\ncustomer_ids_never_reused = true";
    let (world, host) = start(store, |world, _| set(world, settings)).await;
    let provider = Provider::new(&world, &host);
    let first = provider.connect(&holder(&provider, "by-password")).await;
    provider.connect(&holder(&provider, "by-app")).await;
    assert_eq!(first.accounts().await.status, 200);
}

async fn a_login_history_is_kept_only_while_it_guards_something(store: Backend) {
    let world = World::start(store).await;
    let pair = world.connect(CUSTOMER).await;
    pair.press("Disconnect").await;
    world.browser("cust-1002").open(&world.url("/account")).await.unwrap();
    assert_eq!(world.count("login_histories").await, 2);

    world.advance("2h");
    let mut tx = world.store().begin_sweep().await.unwrap();
    tx.sweep(world.now()).await.unwrap();
    tx.commit().await.unwrap();
    assert_eq!(world.sql("SELECT customer FROM login_histories").await, [CUSTOMER]);
    let mut backup = Vec::new();
    world.database().back_up(&mut backup).await.unwrap();
    assert!(String::from_utf8(backup).unwrap().contains("login_histories"));

    // Six years, which is longer than any record is kept.
    world.advance("52600h");
    world.api("administrator").act("erase", json!({ "customer": CUSTOMER })).await;
    assert_eq!(world.count("login_histories").await, 0);
}
