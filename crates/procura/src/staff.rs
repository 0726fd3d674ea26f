//! The back office's work from the command line: `status`, `find`, `settle` and `read-only`.

use std::io::Write;

use anyhow::{Result, bail, ensure};
use clap::{ArgGroup, Args, Subcommand};
use jiff::civil::Date;
use procura_rules::Rules;
use procura_rules::staff::{RegistryRequest, SettledOutcome, StaffRequest};
use procura_rules::{AccountId, OperationId};
use procura_service::staff::views::{DisputeRow, GrantRow, NextStep, OperationRow, Search};

use crate::cli_user::{RequestReason, perform, perform_or_ask};
use crate::config_file::ConfigFile;
use crate::output::print_json_or_lines;
use crate::parse::{id, keyword};

#[derive(Subcommand)]
pub(crate) enum StaffCommand {
    /// Show what needs attention: the read-only switch, overcharged payments, unknown outcomes and open disputes
    Status {
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        config: ConfigFile,
    },
    /// Find a customer, account, agent, session or operation, or the payment on a line of a statement
    Find(FindArgs),
    /// Say what became of an operation whose outcome is unknown, or correct the outcome of one that was sent
    Settle {
        #[arg(value_name = "OPERATION_ID", value_parser = id::<OperationId>)]
        operation: OperationId,
        /// performed or failed
        #[arg(value_parser = keyword::<SettledOutcome>)]
        outcome: SettledOutcome,
        /// The bank's own, if it was performed
        #[arg(long)]
        reference: Option<String>,
        /// How you know, for the record
        #[arg(long)]
        reason: String,
        #[command(flatten)]
        config: ConfigFile,
    },
    /// Stop every payment and change on every node at once, or allow them again
    ReadOnly {
        #[arg(value_parser = ["on", "off"])]
        switch: String,
        #[command(flatten)]
        why: RequestReason,
        #[command(flatten)]
        config: ConfigFile,
    },
}

#[derive(Args)]
#[command(group = ArgGroup::new("what").required(true).args(["text", "account"]))]
pub(crate) struct FindArgs {
    /// An id, part of an agent's name, or the bank's own reference
    text: Option<String>,
    #[arg(long, requires_all = ["amount", "date"], value_parser = id::<AccountId>)]
    account: Option<AccountId>,
    #[arg(long, allow_hyphen_values = true)]
    amount: Option<String>,
    /// The date on the statement. Payments of the five days before it count too
    #[arg(long, value_parser = crate::parse::date)]
    date: Option<Date>,
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    config: ConfigFile,
}

impl StaffCommand {
    pub(crate) async fn run(self, out: &mut impl Write) -> Result<()> {
        match self {
            Self::Status { json, config } => {
                let services = config.services().await?;
                let rules = &services.registry.rules();
                let overview = services.staff_views.overview().await?;
                let totals = &overview.totals;
                let mut lines = vec![
                    format!("Read-only: {}", if overview.read_only { "ON" } else { "off" }),
                    format!(
                        "Unknown outcomes: {}",
                        totals.unknown + totals.unknown_applications + overview.unreadable.len() as u64
                    ),
                ];
                if overview.closed {
                    lines.insert(0, "No agent can sign in until you run `procura agents reopen`.".to_owned());
                }
                lines.extend(overview.unknown.iter().map(|row| operation_line(rules, row)));
                lines.extend(rest(&overview.unknown, totals.unknown, "operations --state unknown"));
                lines.extend(
                    overview.unreadable.iter().map(|id| {
                        format!("{id} cannot be read. Look for that id in the bank's own systems.")
                    }),
                );
                lines.extend((totals.unknown_applications > 0).then(|| {
                    format!(
                        "Applications among them: {}. The back office lists those.",
                        totals.unknown_applications
                    )
                }));
                lines.push(format!("Overcharged payments: {}", totals.overcharged));
                lines.extend(overview.overcharged.iter().map(|row| operation_line(rules, row)));
                lines.extend(rest(
                    &overview.overcharged,
                    totals.overcharged,
                    "operations --state overcharged",
                ));
                lines.push(format!("Overdue disputes: {}", totals.overdue));
                lines.push(format!("Open disputes: {}", totals.disputes));
                lines.extend(overview.disputes.iter().map(|row| dispute_line(rules, row)));
                lines.extend(rest(&overview.disputes, totals.disputes, "disputes"));
                lines.extend((totals.requests > 0).then(|| {
                    format!("Waiting for a second person: {}. See `procura requests list`.", totals.requests)
                }));
                lines.extend((totals.not_examined > 0).then(|| {
                    format!(
                        "A list is too long to sort at once, so these counts leave out up to {} rows.",
                        totals.not_examined
                    )
                }));
                print_json_or_lines(&overview, json, &lines, out)
            }
            Self::Find(find) => find.run(out).await,
            Self::Settle { operation, outcome, reference, reason, config } => {
                perform(
                    &config.services().await?,
                    StaffRequest::Settle { operation, outcome, reference, reason },
                    out,
                )
                .await
            }
            Self::ReadOnly { switch, why, config } => {
                perform_or_ask(
                    &config.services().await?,
                    StaffRequest::Registry(RegistryRequest::ReadOnly { on: switch == "on" }),
                    why,
                    out,
                )
                .await
            }
        }
    }
}

impl FindArgs {
    async fn run(self, out: &mut impl Write) -> Result<()> {
        let search = match (self.text, self.account, self.amount, self.date) {
            (Some(text), None, None, None) => Search::Text(text),
            (None, Some(account), Some(amount), Some(date)) => Search::Statement { account, amount, date },
            _ => bail!("Give some text, or else --account, --amount and --date."),
        };
        let services = self.config.services().await?;
        let rules = &services.registry.rules();
        let found = services.staff_views.find(&search).await?;
        let grant =
            |what: &str, row: &GrantRow| format!("{what} {} of {} with {}", row.id, row.customer, row.agent);
        let mut lines: Vec<_> = found.customers.iter().map(|id| format!("customer {id}")).collect();
        lines.extend(found.agents.iter().map(|name| format!("agent {name}")));
        lines.extend(found.grants.iter().map(|row| grant("grant", row)));
        lines.extend(
            found
                .sessions
                .iter()
                .filter_map(|row| Some(grant(&format!("session {} under", row.session.as_ref()?), row))),
        );
        lines.extend(found.operations.iter().map(|row| operation_line(rules, row)));
        lines.extend(found.disputes.iter().map(|id| format!("dispute {id}")));
        lines.extend(found.applications.iter().map(|id| format!("application {id}")));
        lines.extend(found.conversations.iter().map(|id| format!("conversation {id}")));
        lines.extend(found.is_cut_short.then(|| "There may be more matches than are shown.".to_owned()));
        print_json_or_lines(&found, self.json, &lines, out)?;
        ensure!(!found.is_empty(), "Nothing matches. An id must be exact.");
        Ok(())
    }
}

/// Says where the rest of a list is, if only its start was shown.
fn rest<T>(shown: &[T], total: u64, list: &str) -> Option<String> {
    let more = total.saturating_sub(shown.len() as u64);
    (more > 0).then(|| format!("And {more} more: see `procura list {list}`."))
}

/// Describes a dispute on one line.
pub(crate) fn dispute_line(rules: &Rules, row: &DisputeRow) -> String {
    let dispute = &row.dispute;
    let mut parts = vec![format!("{} of {}", dispute.id, dispute.customer)];
    parts.extend(row.amount.map(|amount| amount.to_string()));
    parts.push(format!("notice given {}", rules.local_rfc3339(dispute.notified)));
    parts.extend(next_step(&row.next));
    parts.extend(dispute.closed_at.map(|at| format!("closed {}", rules.local_rfc3339(at))));
    parts.extend(row.findings.iter().map(|each| format!("{} ({})", each.finding.title(), each.count)));
    parts.join("; ")
}

/// The bank's next deadline in a dispute, with what is due.
pub(crate) fn next_step(next: &NextStep) -> Option<String> {
    let label = if next.is_overdue { "OVERDUE, deadline" } else { "deadline" };
    Some(format!("{label} {}: {}", next.deadline?, next.task?))
}

/// Describes an operation on one line, with a warning if the bank took more than was signed.
pub(crate) fn operation_line(rules: &Rules, row: &OperationRow) -> String {
    let status = match row.settlement {
        _ if row.returned => "returned".to_owned(),
        Some(stage) => format!("{} ({stage})", row.status),
        None => row.status.to_owned(),
    };
    let mut line = format!(
        "{} {} {status} {} with {}: {}",
        row.id,
        rules.local_rfc3339(row.asked_at),
        row.customer,
        row.agent,
        row.summary
    );
    if let Some(overcharge) = &row.overcharge {
        let alert = if overcharge.unreadable { "CHECK THE AMOUNT" } else { "OVERCHARGED" };
        line += &format!(" {alert}: the bank reports {}.", overcharge.reported);
    }
    line
}
