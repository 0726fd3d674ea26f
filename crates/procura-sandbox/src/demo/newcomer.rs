//! Somebody whom the bank has never seen asks it a question and opens an account, both through an agent.

use std::collections::BTreeSet;
use std::io::Write;

use anyhow::{Context, Result, anyhow, ensure};
use procura_evidence::{BankKeys, PackageFiles, verify};
use procura_gateway::Gateway;
use procura_rules::OperationId;
use procura_rules::record::Initiator;
use procura_service::packages::PackageScope;
use serde_json::{Value, json};

use super::Demo;
use crate::agent::{GatewayReply, SandboxAgent};
use crate::browser::Browser;
use crate::wallet::{CredentialHolder, NEWCOMERS_DETAILS};

const NEWCOMER: &str = "newcomer-1";
const APPLY: &str = "apply_for_account";

impl<W: Write> Demo<'_, W> {
    pub(super) async fn newcomer(&mut self, gateway: &Gateway) -> Result<()> {
        self.agent = SandboxAgent::public(self.sandbox, "")?;
        self.converse().await?;
        let application = self.apply().await?;

        self.print_heading("The application is a package too, and a stranger verifies it")?;
        let scope = PackageScope::Operations(BTreeSet::from([application]));
        let package = gateway.services.packages.export(&Initiator::CommandLine(None), scope).await?;
        let keys = BankKeys::parse(&gateway.services.packages.keys_file().to_json().to_string());
        let verified =
            verify(&PackageFiles::unzip(&package.zip)?, &keys.map_err(|problem| anyhow!(problem))?)?;
        verified.lines().iter().try_for_each(|line| self.print_line(line))
    }

    async fn converse(&mut self) -> Result<()> {
        let question = json!({ "text": "What are your hours?" });
        let reply =
            self.call("A signed-out agent asks the bank a question", "message_bank", &question, "").await?;
        self.print_banks_words(&reply, "Its assistant")?;

        let conversation = reply.at("/conversation_id");
        let wish = json!({ "conversation_id": conversation, "person": "request", "wait_seconds": 0 });
        let waiting = self.call("It asks for a person", "message_bank", &wish, "").await?;
        let answer = json!({ "conversation": conversation, "author": "human", "close": true, "text": "Yes, you can open an account through your agent." });
        self.sandbox.staff.post("/api/answer", &answer).await?;
        let read = json!({ "conversation_id": conversation, "cursor": waiting.at("/cursor") });
        self.print_banks_words(
            &self.agent.mcp("read_conversation", &read).await?,
            "A person in the back office",
        )
    }

    fn print_banks_words(&mut self, reply: &GatewayReply, who: &str) -> Result<()> {
        let events = reply.body.get("events").and_then(Value::as_array).into_iter().flatten();
        let mut messages = events.filter_map(|event| event.get("message"));
        let said = messages.find(|message| message.get("role").is_some_and(|role| role == "company"));
        let text = said
            .and_then(|message| message.get("text"))
            .with_context(|| format!("nobody answered: {}", reply.body))?;
        self.print_line(&format!("{who} answers: {text}"))
    }

    async fn apply(&mut self) -> Result<OperationId> {
        let arguments = json!({ "product": "everyday-checking" });
        let asked = self
            .call("Its user is no customer, and wants an account", APPLY, &arguments, "proof_required")
            .await?;
        let requirements =
            asked.proof_request.get("credential_requirements").context("there is no PROOF-REQUEST")?;
        let holder = CredentialHolder::of(NEWCOMER).context("the wallet has no such person")?;
        self.agent.exchange(&self.sandbox.wallet.present(requirements, &holder)?).await?;
        let link = self
            .call("The agent brings their ID from a wallet", APPLY, &arguments, "customer_approval_required")
            .await?;
        self.agent.proof = None;
        let url = link.at("/approval/url");

        self.print_heading("The rest is on the bank's own page")?;
        let refused = Browser::new(self.sandbox, "")?.prove(url, "newcomer-2").await?;
        ensure!(refused.status == 403, "somebody else's ID was taken: {}", refused.text());
        self.print_line("Somebody else who has the link, with a valid ID of their own: refused.")?;
        let browser = Browser::new(self.sandbox, "")?;
        let terms = browser.fill_in_application(url, NEWCOMER, &NEWCOMERS_DETAILS).await?;
        browser.press(&terms, "Sign and apply").await?;
        self.print_line(
            "The applicant shows their ID, types their tax number and address, and signs with a new passkey.",
        )?;

        let id = link.at("/approval/operation_id");
        let outcome = self
            .call(
                "The agent learns the outcome, and no more",
                "get_operation",
                &json!({ "operation_id": id }),
                "",
            )
            .await?;
        ensure!(outcome.at("/status") == "performed", "no account was opened: {}", outcome.body);
        self.print_line(outcome.at("/note"))?;
        OperationId::parse(id).context("the application has no id")
    }
}
