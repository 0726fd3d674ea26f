//! How much other customers' payments slow a read and a Disconnect, with PostgreSQL 2 ms away.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use procura_sandbox::browser::BrowserPage;
use reqwest::header::{COOKIE, LOCATION, ORIGIN};

use crate::cases::{DISTANT, payers, readers};
use crate::deployment::{Deployment, DeploymentKind, SignedInCustomer};
use crate::load::{self, percentile_micros};
use crate::shims::SIGNER_DELAY;
use crate::targets::{Threshold, Verdict};

const DISCONNECTS_A_ROUND: usize = 15;

/// How long each read and each Disconnect took, over all the rounds.
#[derive(Default)]
struct Times {
    reads: Vec<Duration>,
    disconnects: Vec<Duration>,
}

/// Of 256 customers, 64 read and 32 pay. The others are there to disconnect, so the deployment is of no use afterwards.
pub(crate) async fn measure(
    deployment: &Deployment,
    kind: DeploymentKind,
    time: Duration,
    rounds: u8,
) -> Result<Vec<Verdict>> {
    let all = deployment.customers.as_slice();
    let (reading, rest) = all.split_at(all.len() / 4);
    let (paying, spare) = rest.split_at(all.len() / 8);
    let at_once = DISCONNECTS_A_ROUND.min(spare.len() / (2 * usize::from(rounds)));
    ensure!(!paying.is_empty() && at_once > 0, "there are too few grants for so many rounds");
    let mut spare = spare.chunks(at_once);

    let port = deployment.server.port;
    let mut take_turn = async |times: &mut Times| {
        times.reads.extend(load::run(port, readers(reading)?, reading.len(), time).await?);
        for customer in spare.next().context("no customer is left to disconnect")? {
            times.disconnects.push(disconnect(deployment, customer).await?);
        }
        anyhow::Ok(())
    };
    deployment.set_delay(DISTANT);
    // This fills the caches and opens the gateway's connections.
    load::run_beside(port, payers(paying)?, load::run(port, readers(reading)?, reading.len(), time / 2))
        .await?;
    let mut quiet = Times::default();
    let mut busy = Times::default();
    let mut payments = Vec::new();
    for _ in 0..rounds {
        deployment.wait_for_log().await?;
        take_turn(&mut quiet).await?;
        payments.extend(load::run_beside(port, payers(paying)?, take_turn(&mut busy)).await?.1);
    }

    let is_slow = kind == DeploymentKind::SlowSigner;
    ensure!(
        !is_slow || payments.iter().all(|took| *took >= SIGNER_DELAY),
        "a payment did not wait for the signer"
    );
    let others = format!("{} others pay{}", paying.len(), if is_slow { " with a slow signer" } else { "" });
    let compare = |what: &str, per_thousand, busy: &mut [Duration], quiet: &mut [Duration]| {
        let [busy, quiet] = [busy, quiet].map(|times| percentile_micros(times, per_thousand) / 1000.0);
        let what = format!("{what} while {others} ({busy:.1} ms), over that without them ({quiet:.1} ms)");
        Verdict::new(what, busy / quiet, Threshold::AtMost(2.0))
    };
    Ok(vec![
        compare("A read's p99", 990, &mut busy.reads, &mut quiet.reads),
        compare("A Disconnect's median", 500, &mut busy.disconnects, &mut quiet.disconnects),
        Verdict::figure(
            format!("Median ms of their {} payments", payments.len()),
            percentile_micros(&mut payments, 500) / 1000.0,
        ),
    ])
}

/// Opens the customer's page, and times the press of its button until the gateway has answered.
async fn disconnect(deployment: &Deployment, customer: &SignedInCustomer) -> Result<Duration> {
    let origin = &deployment.sandbox.url;
    let http = deployment.sandbox.http()?.build()?;
    let reply = http.get(format!("{origin}/account")).header(COOKIE, &customer.cookie).send().await?;
    let page =
        BrowserPage { url: reply.url().clone(), status: reply.status().as_u16(), html: reply.text().await? };
    let form = page.form("Disconnect")?;
    let request =
        http.post(form.action).header(COOKIE, &customer.cookie).header(ORIGIN, origin).form(&form.fields);

    let start = Instant::now();
    let reply = request.send().await?;
    let took = start.elapsed();
    let next = reply.headers().get(LOCATION).and_then(|location| location.to_str().ok()).unwrap_or_default();
    ensure!(next.starts_with("/account/disconnected"), "a Disconnect failed with {}", reply.status());
    Ok(took)
}
