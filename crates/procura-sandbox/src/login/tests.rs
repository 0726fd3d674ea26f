use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI64, Ordering};

use jiff::Timestamp;
use procura_formats::Digest;
use procura_formats::jose::Jws;
use reqwest::Response;

use super::*;
use crate::bank::Bank;

const REDIRECT_URI: &str = "https://gateway.example/callback";
const VERIFIER: &str = "a-verifier-of-at-least-forty-three-characters";
/// The secret `s: +1`, form-encoded.
const SECRET: &str = "s%3A+%2B1";

type Fields<'a> = &'a [(&'a str, &'a str)];

struct Client {
    http: reqwest::Client,
    metadata: Value,
    now: Arc<AtomicI64>,
}

impl Client {
    /// Serves the login beside the bank, as the sandbox does.
    async fn new() -> Self {
        let now = Arc::new(AtomicI64::new(1_000));
        let seconds = Arc::clone(&now);
        let clock = Clock::new(move || Timestamp::from_second(seconds.load(Ordering::SeqCst)).unwrap());
        let (origin, http) = crate::test_server::serve(|origin| {
            let bank = Bank::new("key".into(), clock.clone());
            let config = SandboxLoginConfig {
                issuer: origin.into(),
                client_id: "gateway".into(),
                client_secret: "s: +1".into(),
                redirect_uri: REDIRECT_URI.into(),
                bank: bank.clone(),
                staff_redirect_uri: "https://back-office.example/callback".into(),
            };
            bank.router().merge(SandboxLogin::new(config, clock).unwrap().router())
        })
        .await;
        let discovery = http.get(format!("{origin}/.well-known/openid-configuration")).send().await.unwrap();
        let metadata: Value = discovery.json().await.unwrap();
        assert_eq!(metadata["issuer"], origin);
        Self { http, metadata, now }
    }

    fn url(&self, name: &str) -> &str {
        self.metadata[name].as_str().unwrap()
    }

    async fn open(&self, changes: Fields<'_>) -> Response {
        self.http.get(self.url("authorization_endpoint")).query(&request(changes)).send().await.unwrap()
    }

    async fn submit(&self, form: &BTreeMap<String, String>) -> Response {
        self.http.post(self.url("authorization_endpoint")).form(form).send().await.unwrap()
    }

    async fn code(&self) -> String {
        answer(&self.submit(&request(&[("customer", "cust-1001")])).await)["code"].clone()
    }

    async fn exchange(&self, (id, secret): (&str, &str), code: &str, changes: Fields<'_>) -> (u16, Value) {
        let mut form = BTreeMap::from([
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", REDIRECT_URI),
            ("code_verifier", VERIFIER),
        ]);
        form.extend(changes.iter().copied());
        let request = self.http.post(self.url("token_endpoint")).basic_auth(id, Some(secret));
        let response = request.form(&form).send().await.unwrap();
        assert_eq!(response.headers()["cache-control"], "no-store");
        (response.status().as_u16(), response.json().await.unwrap())
    }

    async fn redeem(&self, code: &str, changes: Fields<'_>) -> Value {
        self.exchange(("gateway", SECRET), code, changes).await.1
    }
}

fn request(changes: Fields<'_>) -> BTreeMap<String, String> {
    let challenge = Digest::of(VERIFIER).to_string();
    let fields = [
        ("client_id", "gateway"),
        ("redirect_uri", REDIRECT_URI),
        ("response_type", "code"),
        ("scope", "openid profile"),
        ("state", "s 1"),
        ("nonce", "n1"),
        ("code_challenge", &challenge),
        ("code_challenge_method", "S256"),
    ];
    fields.iter().chain(changes).map(|(name, value)| (name.to_string(), value.to_string())).collect()
}

fn answer(response: &Response) -> BTreeMap<String, String> {
    assert_eq!(response.status(), 303);
    let location = response.headers()["location"].to_str().unwrap();
    assert!(location.starts_with(&format!("{REDIRECT_URI}?")));
    Url::parse(location).unwrap().query_pairs().into_owned().collect()
}

fn hidden_inputs(page: &str) -> BTreeMap<String, String> {
    let inputs = page.split(r#"<input type="hidden" name=""#).skip(1);
    inputs
        .map(|rest| rest.split('"').collect::<Vec<_>>())
        .map(|parts| (parts[0].into(), parts[2].into()))
        .collect()
}

#[tokio::test]
async fn the_form_leads_to_an_id_token_at_the_chosen_level() {
    let client = Client::new().await;
    let keys: KeySet = client.http.get(client.url("jwks_uri")).send().await.unwrap().json().await.unwrap();
    for (ticked, acr) in [(None, "mfa"), (Some("on"), "password")] {
        client.now.store(1_000, Ordering::SeqCst);
        let page = client.open(&[]).await.text().await.unwrap();
        assert!(page.contains(r#"<button name="customer" value="cust-1002">cust-1002</button>"#));

        let mut form = hidden_inputs(&page);
        form.insert("customer".into(), "cust-1002".into());
        form.extend(ticked.map(|value| ("password_only".into(), value.into())));
        let answer = answer(&client.submit(&form).await);
        assert_eq!((answer["state"].as_str(), answer["iss"].as_str()), ("s 1", client.url("issuer")));

        client.now.store(1_059, Ordering::SeqCst);
        let tokens = client.redeem(&answer["code"], &[]).await;
        let claims: Value = Jws::parse(tokens["id_token"].as_str().unwrap()).unwrap().verify(&keys).unwrap();
        let expected = json!({
            "iss": client.url("issuer"), "sub": "cust-1002", "aud": "gateway", "nonce": "n1",
            "acr": acr, "auth_time": 1_000, "iat": 1_059, "exp": 1_359,
        });
        assert_eq!(claims, expected);
    }
}

#[tokio::test]
async fn a_link_alone_signs_nobody_in_and_its_text_stays_text() {
    let response = Client::new().await.open(&[("customer", "cust-1001"), ("state", "\"><script>")]).await;
    assert_eq!(response.status(), 200);
    assert!(
        response.headers()["content-security-policy"].to_str().unwrap().contains("frame-ancestors 'none'")
    );
    assert!(!response.text().await.unwrap().contains("<script>"));
}

#[tokio::test]
async fn an_unknown_client_redirect_or_customer_gets_no_redirect() {
    let client = Client::new().await;
    for change in [("client_id", "other"), ("redirect_uri", "https://other.example/"), ("customer", "cust-9")]
    {
        let response = client.submit(&request(&[("customer", "cust-1001"), change])).await;
        assert_eq!(response.status(), 400, "{change:?}");
        assert!(!response.text().await.unwrap().contains("<form"));
    }
}

#[tokio::test]
async fn an_unsound_request_goes_back_with_an_error() {
    let client = Client::new().await;
    for (change, error) in [
        (("response_type", "token"), "unsupported_response_type"),
        (("scope", "openidx"), "invalid_scope"),
        (("prompt", "none"), "login_required"),
        (("code_challenge", ""), "invalid_request"),
        (("code_challenge_method", "plain"), "invalid_request"),
    ] {
        let answer = answer(&client.open(&[change]).await);
        assert_eq!((answer["error"].as_str(), answer["state"].as_str()), (error, "s 1"));
    }
}

#[tokio::test]
async fn a_code_serves_its_client_once() {
    let client = Client::new().await;
    let code = client.code().await;
    for credentials in [("gateway", "wrong"), ("other", SECRET)] {
        let (status, body) = client.exchange(credentials, &code, &[]).await;
        assert_eq!((status, &body["error"]), (401, &json!("invalid_client")));
    }
    assert_eq!(client.redeem(&code, &[("grant_type", "password")]).await["error"], "unsupported_grant_type");
    assert!(client.redeem(&code, &[]).await["id_token"].is_string());
    assert_eq!(client.redeem(&code, &[]).await["error"], "invalid_grant");
}

#[tokio::test]
async fn a_code_needs_its_verifier_and_redirect_within_a_minute() {
    let client = Client::new().await;
    for change in [("code_verifier", "other"), ("redirect_uri", "https://other.example/")] {
        assert_eq!(client.redeem(&client.code().await, &[change]).await["error"], "invalid_grant");
    }
    let code = client.code().await;
    client.now.fetch_add(60, Ordering::SeqCst);
    assert_eq!(client.redeem(&code, &[]).await["error"], "invalid_grant");
}
