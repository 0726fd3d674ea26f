//! Times that have no target. Each is taken on the long chain's grant, or on its whole store.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use procura_sandbox::browser::Browser;
use procura_store::Database;
use serde_json::json;

use crate::load::percentile_micros;
use crate::long_chain::{self, CUSTOMER, LongChain};
use crate::server::run_to_end;
use crate::targets::Verdict;

const RUNS: usize = 5;

pub(crate) async fn of_requests(chain: &mut LongChain<'_>) -> Result<Vec<Verdict>> {
    let LongChain { deployment, agent, browser, grant, operation, .. } = chain;
    let gateway = &deployment.sandbox.url;
    let back_office = &deployment.sandbox.back_office_url;
    let mut staff = Browser::new(&deployment.sandbox, "administrator")?;
    staff.origins = [back_office.clone(), deployment.sandbox.bank_url.clone()];
    staff.open(back_office).await?;

    let mut figures = Vec::new();
    for (what, browser, url) in [
        ("the customer's account page", &*browser, format!("{gateway}/account")),
        ("the customer's activity page", browser, format!("{gateway}/account/agents/{grant}")),
        ("the customer's page of the payment", browser, format!("{gateway}/approve/{operation}")),
        ("the staff's overview", &staff, format!("{back_office}/")),
        ("the staff's page of the customer", &staff, format!("{back_office}/customer?id={CUSTOMER}")),
        ("the staff's page of the grant", &staff, format!("{back_office}/grant?id={grant}")),
        ("the staff's page of the payment", &staff, format!("{back_office}/operation?id={operation}")),
    ] {
        let open = async |_| {
            let reply = browser.http.get(&url).send().await?;
            ensure!(reply.status() == 200, "{url} answered {}", reply.status());
            Ok(reply.bytes().await.map(drop)?)
        };
        figures.push(time(what, open).await?);
    }

    // Any of the customer's forms has the token that this one needs.
    let mut form = browser.open(&format!("{gateway}/account")).await?.form("Sign out")?;
    form.set("part", "report").action.set_path(&format!("/approve/{operation}/evidence"));
    let download = async |_| {
        let page = browser.submit(&form).await?;
        ensure!(page.status == 200, "the report was refused: {}", page.text());
        Ok(())
    };
    figures.push(time("the customer's download of the report", download).await?);

    let mut cold_reads = Vec::new();
    for _ in 0..RUNS {
        ensure!(agent.refresh().await?.status == 200, "a refresh failed");
        let start = Instant::now();
        let reply = agent.mcp("read_0", &json!({ "account": format!("chk-{CUSTOMER}") })).await?;
        cold_reads.push(start.elapsed());
        ensure!(reply.error().is_empty(), "a read failed: {}", reply.body);
    }
    figures.push(median("a read whose token is not cached", cold_reads));

    let pay = async |run| long_chain::pay(agent, browser, &format!("1{run}.00")).await.map(drop);
    figures.push(time("a signed payment: call, page, signature and poll", pay).await?);
    let consent = async |_| long_chain::consent(agent, browser).await;
    figures.push(time("a consent: page, answer and tokens", consent).await?);
    Ok(figures)
}

/// Each command runs once, beside the idle gateway.
pub(crate) async fn of_commands(chain: &LongChain<'_>) -> Result<Vec<Verdict>> {
    let LongChain { setup, deployment, store_kind, .. } = chain;
    let directory = &deployment.directory;
    let empty = directory.join("restored");
    std::fs::create_dir(&empty)?;
    let store = match setup.new_database(*store_kind, &empty).await? {
        Database::Sqlite(_) => toml::toml! { sqlite = "restored/procura.db" },
        Database::Postgres(url) => {
            std::fs::write(empty.join("url"), url)?;
            toml::toml! { postgres = { file = "restored/url" } }
        }
    };
    let mut config: toml::Table = std::fs::read_to_string(deployment.sandbox.config_path())?.parse()?;
    config.insert("store".to_owned(), store.into());
    std::fs::write(directory.join("restored.toml"), config.to_string())?;

    deployment.wait_for_log().await?;
    let records = deployment.query_number("SELECT COUNT(*) FROM records").await?;
    let mut figures = Vec::new();
    for (name, args) in [
        ("log verify", ["log", "verify"].as_slice()),
        ("backup", &["backup", "store.backup"]),
        ("restore", &["restore", "store.backup", "--config", "restored.toml"]),
    ] {
        let cost = run_to_end(&mut setup.procura(directory, args)).await?;
        let what = format!(
            "Seconds of `{name}` for {records} records on {store_kind} (peak {:.0} MB)",
            cost.megabytes
        );
        figures.push(Verdict::figure(what, cost.seconds));
    }
    Ok(figures)
}

/// `work` is given the number of its run.
pub(crate) async fn time(what: &str, mut work: impl AsyncFnMut(usize) -> Result<()>) -> Result<Verdict> {
    let mut times = Vec::new();
    for run in 0..RUNS {
        let start = Instant::now();
        work(run).await?;
        times.push(start.elapsed());
    }
    Ok(median(what, times))
}

fn median(what: &str, mut times: Vec<Duration>) -> Verdict {
    let [median, slowest] =
        [500, 999].map(|per_thousand| percentile_micros(&mut times, per_thousand) / 1000.0);
    Verdict::figure(format!("Median ms of {what} (slowest {slowest:.1})"), median)
}
