//! `procura demo`: an agent and a customer play the whole story against a real gateway.
//!
//! Every line comes from a reply or a record, and the demo fails if one is not as the story says.

mod dispute;
mod mandate;
mod newcomer;
mod personal_agent;
mod proven_wire;
mod seven_calls;
mod theft;

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use procura_formats::log::WitnessKey;
use procura_gateway::Gateway;
use procura_rules::CustomerId;
use procura_rules::record::{Chain, Record};
use serde_json::Value;

use crate::Sandbox;
use crate::agent::{GatewayReply, SandboxAgent};
use crate::browser::Browser;

const CUSTOMER: &str = "cust-1001";

/// The demo's actors, and where its narration goes.
struct Demo<'a, W> {
    out: W,
    sandbox: &'a Sandbox,
    agent: SandboxAgent,
    customer: Browser,
    witness: WitnessKey,
    calls: u32,
}

/// Plays the demo, and narrates it to `out`. If `keep` names a directory, the gateway's public keys, the witness's and a dispute
/// package are left there.
pub async fn play(
    sandbox: &Sandbox,
    gateway: &Gateway,
    witness: WitnessKey,
    keep: Option<&Path>,
    out: impl Write,
) -> Result<()> {
    let agent = SandboxAgent::register(sandbox, "Budget Agent").await?;
    let customer = Browser::new(sandbox, CUSTOMER)?;
    let mut demo = Demo { out, sandbox, agent, customer, witness, calls: 0 };
    demo.connect().await?;
    let payment = demo.seven_calls().await?;
    demo.show_records(gateway).await?;
    demo.personal_agent(gateway).await?;
    demo.newcomer(gateway).await?;
    demo.dispute(gateway, payment, keep).await
}

impl<W: Write> Demo<'_, W> {
    fn print_heading(&mut self, title: &str) -> Result<()> {
        Ok(writeln!(self.out, "\n{title}")?)
    }

    fn print_line(&mut self, line: &str) -> Result<()> {
        Ok(writeln!(self.out, "{}", format!("   {line}").trim_end())?)
    }

    /// One call over MCP, which must be refused with `refusal`, or allowed if that is empty.
    async fn call(
        &mut self,
        title: &str,
        tool: &str,
        arguments: &Value,
        refusal: &str,
    ) -> Result<GatewayReply> {
        self.calls += 1;
        self.print_heading(&format!("{}. {title}", self.calls))?;
        let reply = self.agent.mcp(tool, arguments).await?;
        ensure!(
            reply.status < 500 && reply.error() == refusal,
            "{tool} answered {}: {}",
            reply.status,
            reply.body
        );
        let asked = arguments
            .get("amount")
            .and_then(Value::as_str)
            .map_or(tool.to_owned(), |amount| format!("{tool} {amount}"));
        self.print_line(&if refusal.is_empty() {
            format!("{asked}: allowed")
        } else {
            format!("{asked}: refused, {}", reply.error())
        })?;
        if let Some(reason) = reply.at("/error_description").split_inclusive(". ").next() {
            self.print_line(reason.trim_end())?;
        }
        Ok(reply)
    }
}

/// The records of the customer's latest grant. It fails unless they form a whole chain.
async fn grant_records(gateway: &Gateway) -> Result<Vec<Record>> {
    let customer = CustomerId::parse(CUSTOMER).context("the customer's id is not valid")?;
    let chains = gateway.services.records.chains_of(&customer).await?;
    let chain = chains.iter().rfind(|chain| matches!(chain, Chain::Grant(_))).context("there is no grant")?;
    let mut records = Vec::new();
    let keep = |record: &Record| {
        records.push(record.clone());
        anyhow::Ok(())
    };
    gateway.services.records.walk(chain, keep).await?;
    Ok(records)
}
