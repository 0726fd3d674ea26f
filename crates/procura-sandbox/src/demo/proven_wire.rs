//! The composed flow: a signed-in Personal Agent proves the person with x401, and wires over MCP.

use std::io::Write;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{CUSTOMER, Demo};
use crate::agent::GatewayReply;
use crate::wallet::CredentialHolder;

const WIRE: &str = "send_wire";

impl<W: Write> Demo<'_, W> {
    pub(super) async fn proven_wire(&mut self) -> Result<()> {
        let wire = json!({ "from_account": "chk-1001", "payee": "grocer-9", "amount": "1500.00", "currency": "USD" });
        let asked = self
            .call("A wire, for which the bank wants proof of the person", WIRE, &wire, "proof_required")
            .await?;

        self.print_heading("The agent takes the bank's PROOF-REQUEST to a wallet")?;
        let stranger = self.show_credential(&asked, "cust-1002").await?;
        let code = stranger
            .proof_result
            .get("error")
            .and_then(Value::as_str)
            .context("a stranger's credential was taken")?;
        self.print_line(&format!("Somebody else's valid credential: refused, {code}."))?;
        let token = self.show_credential(&asked, CUSTOMER).await?;
        let lifetime =
            token.body.get("expires_in").with_context(|| format!("the proof was refused: {}", token.body))?;
        self.print_line(&format!(
            "The customer's own, encrypted to the bank: a verification token for {lifetime} seconds."
        ))?;

        let offer = self
            .call(
                "The wire again, with that token. A proof is no signature",
                WIRE,
                &wire,
                "customer_approval_required",
            )
            .await?;
        self.print_line(offer.at("/approval/summary"))?;
        self.customer.approve(offer.at("/approval/url")).await?;
        let sent = self.call("The customer signs, and the agent asks once more", WIRE, &wire, "").await?;
        let entry = self.sandbox.bank.ledger().pop().context("the wire is not in the bank's ledger")?;
        ensure!(
            sent.at("/status") == "performed" && entry.amount == "1500.00",
            "the wire was not sent: {}",
            sent.body
        );
        self.print_line(&format!(
            "The bank's ledger has {} {} to {}.",
            entry.amount, entry.currency, entry.to
        ))
    }

    async fn show_credential(&mut self, asked: &GatewayReply, holder: &str) -> Result<GatewayReply> {
        let requirements =
            asked.proof_request.get("credential_requirements").context("there is no PROOF-REQUEST")?;
        let result = self
            .sandbox
            .wallet
            .present(requirements, &CredentialHolder::of(holder).context("the wallet has no such person")?)?;
        self.agent.exchange(&result).await
    }
}
