//! An MCP client reads, pays and is disconnected: seven calls, and the record of each.

use std::io::Write;

use anyhow::{Context, Result, ensure};
use procura_gateway::Gateway;
use procura_rules::OperationId;
use procura_rules::record::Event;
use serde_json::{Value, json};

use super::{CUSTOMER, Demo, grant_records};

fn payment(amount: &str) -> Value {
    json!({ "from_account": "chk-1001", "payee": "grocer-9", "amount": amount, "currency": "USD" })
}

impl<W: Write> Demo<'_, W> {
    pub(super) async fn connect(&mut self) -> Result<()> {
        writeln!(
            self.out,
            "Procura is at {}, in front of Sandbox Bank at {}.",
            self.sandbox.url, self.sandbox.bank_url
        )?;
        self.print_heading("The customer connects Budget Agent")?;
        let sign_in = self.agent.begin_sign_in("accounts:read payments:write")?;
        let consent = self.customer.open(sign_in.url.as_str()).await?;
        let form = consent.form("Allow")?;
        let chosen = |name: &str| {
            form.fields
                .iter()
                .filter(|(key, _)| key == name)
                .map(|(_, v)| v.as_str())
                .collect::<Vec<_>>()
                .join(", ")
        };
        let accounts = chosen("account");
        let each = chosen("payment_limit");
        let daily = chosen("day_limit");
        self.print_line(&format!("{CUSTOMER} signs in at the bank's own login, and shares {accounts}."))?;
        self.print_line(&format!("The limits are {each} a payment and {daily} a day."))?;
        let tokens = self.agent.finish_sign_in(&sign_in, &self.customer.submit(&form).await?).await?;
        self.print_line(&format!(
            "The agent gets a token for: {}. It never sees a password.",
            tokens.at("/scope")
        ))
    }

    fn ledger(&mut self, expected: usize) -> Result<()> {
        let ledger = self.sandbox.bank.ledger();
        ensure!(ledger.len() == expected, "the ledger has {} entries and not {expected}", ledger.len());
        let entries: Vec<_> = ledger
            .iter()
            .map(|entry| format!("{} {} to {}", entry.amount, entry.currency, entry.to))
            .collect();
        self.print_line(&format!("The bank's ledger: [{}]", entries.join(", ")))
    }

    /// Returns the payment that was made.
    pub(super) async fn seven_calls(&mut self) -> Result<OperationId> {
        let none = json!({});
        let approval = "customer_approval_required";
        let accounts = self.call("A read that is in scope", "list_accounts", &none, "").await?;
        self.print_line(&format!(
            "{} holds {} {}.",
            accounts.at("/data/0/id"),
            accounts.at("/data/0/balance"),
            accounts.at("/data/0/currency")
        ))?;

        let asked =
            self.call("A payment with no approval", "pay_payee", &payment("800.00"), approval).await?;
        self.print_line(&format!(
            "The agent passes on a link, and the bank's summary: {}",
            asked.at("/approval/summary")
        ))?;
        self.ledger(0)?;

        self.print_heading("The customer opens the link, adds a passkey, and signs the hash of those terms")?;
        self.customer.approve(asked.at("/approval/url")).await?;
        self.print_line(&format!("Signed: {}", asked.at("/approval/revision")))?;
        let paid = self.call("The same payment, now approved", "pay_payee", &payment("800.00"), "").await?;
        self.print_line(&format!(
            "It is {}, as {}. Asking again does not pay again.",
            paid.at("/status"),
            paid.at("/result/id")
        ))?;
        self.ledger(1)?;

        self.call("The amount changed after approval", "pay_payee", &payment("900.00"), approval).await?;
        self.print_line("The signature was for 800.00, and fits nothing else.")?;
        self.call("A payment over the limit", "pay_payee", &payment("5000.00"), "over_limit").await?;
        self.call(
            "A read that is out of scope",
            "list_transactions",
            &json!({ "account": "chk-1001" }),
            "insufficient_scope",
        )
        .await?;

        self.print_heading("The customer presses Disconnect")?;
        let account = self.customer.open(&format!("{}/account", self.sandbox.url)).await?;
        self.customer.press(&account, "Disconnect").await?;
        self.call("The first read again, after revocation", "list_accounts", &none, "invalid_token").await?;
        self.ledger(1)?;
        OperationId::parse(paid.at("/operation_id")).context("the payment has no id")
    }

    pub(super) async fn show_records(&mut self, gateway: &Gateway) -> Result<()> {
        let records = grant_records(gateway).await?;
        self.print_heading("Each call left a record that names both actors")?;
        for record in &records {
            let entry = record.entry()?.context("a record has no body")?;
            let Event::Call(call) = &entry.event else { continue };
            let (agent, customer) =
                entry.actors.agent().zip(entry.actors.customer()).context("a record lacks an actor")?;
            let action = call.action.as_ref().map_or("", |action| action.as_str());
            let verdict = call.refused.map_or("allowed", |code| code.as_str());
            self.print_line(&format!(
                "#{:<3} {} for {customer}  {action:<18} {verdict}",
                record.number, agent.name
            ))?;
        }
        self.print_line(&format!(
            "With the consent, look-ups, signature and disconnect, they form an unbroken chain of {}.",
            records.len()
        ))
    }
}
