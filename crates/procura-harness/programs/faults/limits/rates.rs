//! Too many requests, and how another customer fares meanwhile.

use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use procura_sandbox::agent::SandboxAgent;
use reqwest::RequestBuilder;
use serde_json::json;

use super::{ResultTable, read, sockets};
use crate::bank_proxy::BankFault;
use crate::client::{CallOptions, ConnectedAgent, READ};
use crate::database::run_checked;
use crate::wait::sleep_millis;

/// Fewer than a grant or an address may have under way, so that only a rate refuses them.
const FEW: usize = 16;

/// What became of a flood.
pub(super) struct FloodResult {
    count: usize,
    slowest: Duration,
}

impl ResultTable {
    pub(super) fn refused(&mut self, what: &str, refused: &FloodResult) {
        self.row(what, refused.slowest, &format!("{} got 429", refused.count));
    }
}

/// Sends `count` requests, `at_once` at a time. Each refusal must say when to come back, and one must name `limit`.
pub(super) async fn flood(
    count: usize,
    at_once: usize,
    limit: &str,
    request: impl Fn(usize) -> Result<RequestBuilder>,
) -> Result<FloodResult> {
    let timed = |number| {
        let request = request(number);
        let start = Instant::now();
        async move {
            let reply = request?.send().await?;
            let is_refused = reply.status() == 429;
            let says_when = reply.headers().contains_key("retry-after");
            let text = reply.text().await?;
            ensure!(says_when || !is_refused, "a refusal has no Retry-After: {text}");
            Ok(is_refused.then(|| (start.elapsed(), text.contains(limit))))
        }
    };
    let replies: Vec<_> = stream::iter(0..count).map(timed).buffer_unordered(at_once).try_collect().await?;
    let (times, named): (Vec<Duration>, Vec<bool>) = replies.into_iter().flatten().unzip();
    ensure!(named.contains(&true), "no refusal said \"{limit}\"");
    Ok(FloodResult { count: times.len(), slowest: times.into_iter().max().unwrap_or_default() })
}

/// The agent, as it calls from 127.0.0.`host`.
fn from(host: u8, connected: &ConnectedAgent, agent: &SandboxAgent) -> Result<SandboxAgent> {
    let address = Ipv4Addr::new(127, 0, 0, host).into();
    let http = connected.customer.cluster.sandbox.http()?.local_address(Some(address)).build()?;
    Ok(SandboxAgent {
        gateway: format!("http://127.0.0.1:{}", sockets::port(connected)?),
        http,
        ..agent.clone()
    })
}

/// A read, by each of the agents in turn.
fn reads(agents: &[SandboxAgent]) -> impl Fn(usize) -> Result<RequestBuilder> {
    |number| {
        let agent = agents.get(number % agents.len()).context("no agent")?;
        Ok(agent.post(&format!("/api/{READ}")).json(&json!({})))
    }
}

pub(super) async fn of_a_grant(
    table: &mut ResultTable,
    quiet: &ConnectedAgent,
    noisy: &ConnectedAgent,
    piling: &ConnectedAgent,
) -> Result<()> {
    let agents = [from(4, piling, &piling.agent)?];
    let refused = flood(320, 320, "32 requests of one agent for one customer", reads(&agents)).await?;
    table.refused("320 calls at once on one grant", &refused);

    let token = piling.agent.refresh_token.as_deref().unwrap_or_default();
    let form = [("grant_type", "refresh_token"), ("refresh_token", token)];
    let refresh = |_| agents.first().context("no agent")?.oauth_request("/oauth/token", &form);
    table.refused("1,200 refreshes of one sign-in", &flood(1200, FEW, "120 refreshes", refresh).await?);

    let agents = [noisy.at(0)];
    let form = noisy.customer.disconnect_form().await?;
    let meanwhile = async {
        sleep_millis(100).await;
        table.time("In a flood on one grant, another customer's call", "200", read(quiet)).await?;
        let start = Instant::now();
        noisy.customer.press_disconnect(&form).await.map(|()| start.elapsed())
    };
    let limit = "600 requests of one agent for one customer";
    let (refused, took) = tokio::join!(flood(6000, 256, limit, reads(&agents)), meanwhile);
    table.row("In that flood, its own customer's Disconnect", took?, "done");
    table.refused("6,000 calls on that grant", &refused?);
    Ok(())
}

/// `grants` are one agent's. They could not reach its default rate together, so its terms set a lower one.
pub(super) async fn of_an_agent(
    table: &mut ResultTable,
    quiet: &ConnectedAgent,
    grants: &[ConnectedAgent],
) -> Result<()> {
    let cluster = &quiet.customer.cluster;
    let agents: Vec<_> = grants.iter().map(|grant| from(5, grant, &grant.agent)).collect::<Result<_>>()?;
    cluster.bank_proxy.inject(BankFault::Slow, Duration::from_secs(1));
    let refused = flood(1280, 200, "128 requests of one agent at once", reads(&agents)).await?;
    table.refused("1,280 calls of one agent while the bank is slow", &refused);

    let id = &agents.first().context("no agent")?.client_id;
    run_checked(&mut cluster.procura(&[], &["agents", "set-terms", id, "--calls-a-minute", "300"])).await?;
    let meanwhile = async {
        sleep_millis(100).await;
        table.time("In a flood of one agent, another agent's call", "200", read(quiet)).await
    };
    let limit = "300 requests of one agent in a minute";
    let (refused, called) = tokio::join!(flood(3000, 64, limit, reads(&agents)), meanwhile);
    table.refused("3,000 calls of that agent, whose terms allow 300", &called.and(refused)?);
    Ok(())
}

pub(super) async fn of_a_customer(table: &mut ResultTable, connected: &ConnectedAgent) -> Result<()> {
    let customer = &connected.customer;
    let mut agents = Vec::new();
    for _ in 0..10 {
        let agent = SandboxAgent::register(&customer.cluster.sandbox, "Another Agent").await?;
        agents.push(customer.connect(agent, 200_000).await?.at(0));
    }
    customer.cluster.bank_proxy.inject(BankFault::Slow, Duration::from_secs(1));
    let refused = flood(1600, 200, "160 requests for one customer at once", reads(&agents)).await?;
    table.refused("1,600 calls of ten agents for one customer, the bank slow", &refused);
    let refused = flood(30_000, 64, "3000 requests for one customer", reads(&agents)).await?;
    table.refused("30,000 calls of ten agents for one customer", &refused);

    let fresh = SandboxAgent::register(&customer.cluster.sandbox, "Another Agent").await?;
    let fresh = customer.connect(fresh, 200_000).await?;
    let asked = async {
        loop {
            match fresh.call(CallOptions::default(), "pay_payee", &customer.payment(100)).await {
                Some(asked) if asked.status == 429 => sleep_millis(100).await,
                asked => break asked,
            }
        }
    };
    let asked = asked.await.context("no answer")?;
    let mut form = customer.disconnect_form().await?;
    let origin = &customer.cluster.sandbox.url;
    form.action.set_path(&format!("/approve/{}/evidence", asked.at("/approval/operation_id")));
    let http = &customer.browser.http;
    let download = |_| Ok(http.post(form.action.clone()).header("origin", origin).form(&form.fields));
    table.refused("100 downloads of evidence", &flood(100, FEW, "10 downloads", download).await?);
    let page = |_| Ok(http.get(format!("{origin}/account")));
    table.refused(
        "6,000 pages in one browser",
        &flood(6000, FEW, "600 requests from one browser", page).await?,
    );
    Ok(())
}

fn registration(agent: &SandboxAgent) -> Result<RequestBuilder> {
    Ok(agent.post("/oauth/register").json(&json!({ "redirect_uris": ["http://127.0.0.1/"] })))
}

fn signed_out(agent: &SandboxAgent) -> Result<RequestBuilder> {
    Ok(agent.post("/api/list_products").json(&json!({})))
}

/// Floods each limit on one address. Each flood comes from a loopback address of its own.
pub(super) async fn of_an_address(
    table: &mut ResultTable,
    quiet: &ConnectedAgent,
    leaving: &ConnectedAgent,
    hosted: &SandboxAgent,
) -> Result<()> {
    let stranger = &SandboxAgent { access_token: None, ..quiet.agent.clone() };
    type Request = fn(&SandboxAgent) -> Result<RequestBuilder>;
    let floods: [(&str, usize, &str, &SandboxAgent, Request); 6] = [
        ("1,200 registrations", 1200, "120 registrations", stranger, registration),
        ("6,000 sign-ins", 6000, "600 sign-ins", stranger, |agent| {
            agent.oauth_request("/oauth/device", &[("scope", "accounts:read")])
        }),
        ("600 mediated sign-ins", 600, "60 mediated sign-ins", hosted, |agent| {
            let grant_type = "https://personalagentprotocol.org/grant/mediated-sign-in";
            agent.oauth_request("/oauth/token", &[("grant_type", grant_type)])
        }),
        ("6,000 signed-out calls", 6000, "600 signed-out calls", stranger, signed_out),
        ("300 reports", 300, "30 reports", hosted, |agent| {
            Ok(agent.post("/poppy/feedback").json(&json!({ "task": "Sing", "description": "No tool." })))
        }),
        ("6,000 requests for proofs of the log", 6000, "600 requests for proofs", stranger, |agent| {
            Ok(agent.http.get(format!("{}/log/consistency?from=1&to=2", agent.gateway)))
        }),
    ];
    for (host, (what, count, limit, agent, request)) in (100..).zip(floods) {
        let agent = from(host, quiet, agent)?;
        let refused = flood(count, FEW, limit, |_| request(&agent)).await.context(what)?;
        table.refused(&format!("{what} from one address"), &refused);
    }

    let crowd: Vec<_> = (110..160).map(|host| from(host, quiet, stranger)).collect::<Result<_>>()?;
    let register = |number| registration(crowd.get(number % crowd.len()).context("no agent")?);
    let refused = flood(6000, FEW, "600 registrations from everybody", register).await?;
    table.refused("6,000 registrations from 50 addresses", &refused);

    quiet.customer.cluster.bank_proxy.inject(BankFault::Slow, Duration::from_secs(1));
    let agent = from(99, quiet, stranger)?;
    let refused = flood(320, 320, "32 requests from one address at once", |_| signed_out(&agent)).await?;
    table.refused("320 calls at once from one address, the bank slow", &refused);

    let form = leaving.customer.disconnect_form().await?;
    let meanwhile = async {
        sleep_millis(500).await;
        let pressed = async { leaving.customer.press_disconnect(&form).await.map(|()| "done".to_owned()) };
        table.time("In a flood of unknown tokens, a Disconnect", "done", pressed).await
    };
    let unknown = [SandboxAgent { access_token: Some("unknown".to_owned()), ..from(2, quiet, stranger)? }];
    let limit = "6000 requests from one address";
    let (refused, pressed) = tokio::join!(flood(60_000, 200, limit, reads(&unknown)), meanwhile);
    table.refused("60,000 requests from one address", &pressed.and(refused)?);
    Ok(())
}
