//! `procura customer`.

use std::io::Write;

use anyhow::Result;
use clap::Subcommand;
use procura_gateway::{Access, Erased, Office};
use procura_rules::CustomerId;
use procura_rules::grant::Grant;
use serde_json::{Value, json};

use crate::{id, operator, plain};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// List who has had access to a customer's data, when and on what basis
    Report {
        #[arg(value_parser = id::<CustomerId>)]
        customer: CustomerId,
        /// Print each access as a line of JSON
        #[arg(long)]
        json: bool,
    },
    /// Erase those of a customer's records whose time has passed
    Erase {
        #[arg(value_parser = id::<CustomerId>)]
        customer: CustomerId,
    },
    /// Keep all of a customer's records past their time
    Hold {
        #[arg(value_parser = id::<CustomerId>)]
        customer: CustomerId,
        /// Why, for the record. The customer does not see it
        #[arg(long)]
        reason: String,
    },
    /// End that hold
    Release {
        #[arg(value_parser = id::<CustomerId>)]
        customer: CustomerId,
    },
}

impl Command {
    pub(crate) async fn run(self, office: &Office, out: &mut impl Write) -> Result<()> {
        match self {
            Self::Report { customer, json } => {
                let print = |access: Access<'_>| match json {
                    true => anyhow::Ok(writeln!(out, "{}", as_json(&access))?),
                    false => {
                        Ok(as_lines(&access).iter().try_for_each(|line| writeln!(out, "{}", plain(line)))?)
                    }
                };
                office.accesses(&customer, print).await?;
            }
            Self::Erase { customer } => {
                let Erased { erased, kept, .. } = office.erase_customer(&operator(), &customer).await?;
                writeln!(
                    out,
                    "Erased {erased} records. Kept {kept}, whose time has not passed or that others rest on."
                )?;
            }
            Self::Hold { customer, reason } => {
                office.hold(&operator(), &customer, &reason).await?;
                writeln!(out, "Nothing of {customer} will be erased until `procura customer release`.")?;
            }
            Self::Release { customer } => {
                office.release(&operator(), &customer).await?;
                writeln!(out, "Released the hold on {customer}.")?;
            }
        }
        Ok(())
    }
}

fn as_lines(access: &Access<'_>) -> Vec<String> {
    match access {
        Access::Granted { at, grant } => vec![
            String::new(),
            format!("{at:.0}  {} was given access, until {:.0}", grant.id, grant.expires_at),
            format!("  Agent:         {}, which calls itself “{}”", grant.agent.id, grant.agent.name),
            format!(
                "  Company:       {}",
                grant.operator.as_deref().unwrap_or("No company that the bank has verified")
            ),
            format!("  Purpose:       {}", grant.purpose),
            format!("  Lawful basis:  {}", grant.lawful_basis.plainly()),
            format!("  Scopes:        {}", grant.scopes),
        ],
        Access::Call { at, action, session: Some(sid), .. } => {
            vec![format!("{at:.0}  {action}, in session {sid}")]
        }
        Access::Call { at, action, .. } => vec![format!("{at:.0}  {action}")],
        Access::Ended { at, .. } => vec![format!("{at:.0}  access was ended")],
        Access::Exported { at, who } => vec![format!("{at:.0}  a package of evidence was made for {who}")],
    }
}

/// Each line stands alone.
fn as_json(access: &Access<'_>) -> Value {
    let under = |grant: &Grant| {
        json!({
            "id": grant.id, "agent": grant.agent, "operator": grant.operator, "purpose": grant.purpose,
            "lawful_basis": grant.lawful_basis, "scopes": grant.scopes, "expires_at": grant.expires_at,
        })
    };
    match access {
        Access::Granted { at, grant } => json!({ "at": at, "event": "granted", "grant": under(grant) }),
        Access::Call { at, grant, action, session } => {
            json!({ "at": at, "event": "call", "action": action, "session": session, "grant": under(grant) })
        }
        Access::Ended { at, grant } => json!({ "at": at, "event": "ended", "grant": under(grant) }),
        Access::Exported { at, who } => json!({ "at": at, "event": "exported", "for": who.to_string() }),
    }
}
