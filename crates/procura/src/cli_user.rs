//! The person at the command line, and the staff requests that are made in their name.

use std::io::Write;

use anyhow::Result;
use procura_rules::record::Initiator;
use procura_rules::staff::{Role, Staff, StaffRequest};
use procura_rules::text;
use procura_service::wiring::Services;

use crate::output::single_line;

/// The user who runs this command, as the records will name them.
pub(crate) fn cli_user() -> Initiator {
    let user = ["SUDO_USER", "USER"].into_iter().find_map(|name| std::env::var(name).ok());
    Initiator::CommandLine(user.map(|user| text::line(&user, 64)))
}

/// Performs a staff request as an administrator, and prints its result. No role is checked, since whoever can read the
/// configuration already has the store and the keys.
pub(crate) async fn perform(services: &Services, action: StaffRequest, out: &mut impl Write) -> Result<()> {
    let allowed = Staff { who: cli_user(), role: Role::Administrator }.allow(action)?;
    let outcome = services.staff_actions.act(allowed).await?;
    services.staff_actions.wait_for_witness().await?;
    Ok(writeln!(out, "{}", single_line(&outcome.message))?)
}
