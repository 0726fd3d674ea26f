//! The back office as its users reach it: by a token, or in a browser.

use procura_sandbox::agent::GatewayReply;
use procura_sandbox::browser::{Browser, BrowserPage};
use serde_json::Value;

use crate::world::World;

pub(crate) struct Api {
    http: reqwest::Client,
    url: String,
    pub(crate) token: String,
}

impl World {
    /// `role` is `viewer`, `assistant` or `administrator`.
    pub(crate) fn api(&self, role: &str) -> Api {
        Api {
            http: self.sandbox.http().unwrap().build().unwrap(),
            url: format!("{}/api", self.sandbox.back_office_url),
            token: std::fs::read_to_string(self.dir.path().join(format!("secrets/{role}-token"))).unwrap(),
        }
    }

    /// The sandbox's staff are named after their roles.
    pub(crate) fn staff_browser(&self, name: &str) -> Browser {
        let mut browser = self.browser(name);
        browser.origins[0].clone_from(&self.sandbox.back_office_url);
        browser
    }

    pub(crate) async fn staff_page(&self, browser: &Browser, path: &str) -> BrowserPage {
        browser.open(&format!("{}{path}", self.sandbox.back_office_url)).await.unwrap()
    }

    /// A command that must succeed, with its words apart by spaces.
    pub(crate) fn command(&self, line: &str) -> String {
        let (succeeded, said) = self.cli(&line.split(' ').collect::<Vec<_>>());
        assert!(succeeded, "{line}: {said}");
        said
    }
}

impl Api {
    pub(crate) async fn get(&self, view: &str) -> GatewayReply {
        GatewayReply::of(self.http.get(format!("{}/{view}", self.url)).bearer_auth(&self.token))
            .await
            .unwrap()
    }

    pub(crate) async fn post(&self, action: &str, body: Value) -> GatewayReply {
        GatewayReply::of(
            self.http.post(format!("{}/{action}", self.url)).bearer_auth(&self.token).json(&body),
        )
        .await
        .unwrap()
    }

    pub(crate) async fn act(&self, action: &str, body: Value) -> GatewayReply {
        let done = self.post(action, body).await;
        assert_eq!(done.status, 200, "{action}: {done:?}");
        done
    }
}
