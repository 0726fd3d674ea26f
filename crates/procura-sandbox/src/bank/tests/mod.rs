mod controls;
mod reads;
mod services;
mod writes;

use std::sync::Arc;

use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use super::*;

const KEY: &str = "test-key";

fn clock() -> Clock {
    Clock::new(|| "2026-03-01T12:00:00Z".parse().unwrap())
}

struct Served {
    bank: Bank,
    origin: String,
    http: reqwest::Client,
}

impl Served {
    async fn new() -> Self {
        Self::of(Bank::new(KEY.into(), clock())).await
    }

    async fn of(bank: Bank) -> Self {
        let (origin, http) = crate::test_server::serve(|_| bank.router()).await;
        Self { bank, origin, http }
    }

    fn keyless(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{path}", self.origin))
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.keyless(method, path).bearer_auth(KEY)
    }

    async fn get(&self, path: &str) -> Value {
        let (status, body) = send(self.request(Method::GET, path)).await;
        assert_eq!(status, 200, "{path}: {body}");
        body
    }

    async fn post(&self, path: &str, body: &Value) -> (u16, Value) {
        send(self.request(Method::POST, path).json(body)).await
    }

    fn keyed(&self, path: &str, key: &str, body: &Value) -> RequestBuilder {
        self.request(Method::POST, path).header("idempotency-key", key).json(body)
    }

    async fn pay(&self, key: &str, order: &Value) -> (u16, Value) {
        send(self.keyed("/v1/payments", key, order)).await
    }

    async fn control(&self, path: &str, body: Value) {
        let answer = send(self.keyless(Method::POST, &format!("/control/{path}")).json(&body)).await;
        assert_eq!(answer, (204, Value::Null));
    }

    async fn balance(&self) -> Value {
        self.get("/v1/accounts?owner_id=cust-1001").await["data"][0]["balance"].clone()
    }
}

async fn send(request: RequestBuilder) -> (u16, Value) {
    let response = request.send().await.unwrap();
    (response.status().as_u16(), response.json().await.unwrap_or_default())
}

fn code((status, body): (u16, Value)) -> String {
    assert!(body["message"].is_string(), "{status}: {body}");
    format!("{status} {}", body["code"].as_str().unwrap())
}

fn ids(list: &Value) -> Vec<&str> {
    list["data"].as_array().unwrap().iter().map(|row| row["id"].as_str().unwrap()).collect()
}

fn order(amount: i64, rail: &str) -> Value {
    json!({ "account_id": "chk-1001", "payee": "grocer-9", "amount": amount, "currency": "USD", "rail": rail })
}
