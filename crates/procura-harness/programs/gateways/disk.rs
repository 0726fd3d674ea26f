//! How much a store grows with each read, and how much of that is left once the read's retention has passed.

use std::time::Duration;

use anyhow::{Result, ensure};
use procura_harness::RawConnection;
use procura_rules::record::Initiator;
use procura_service::clock::Clock;
use procura_service::config::Config;
use procura_service::wiring::Services;

use crate::cases::readers;
use crate::deployment::{Deployment, DeploymentKind, SharedSetup, StoreKind};
use crate::load;
use crate::targets::{Threshold, Verdict};

const LOAD_AT_ONCE: Duration = Duration::from_millis(500);
/// By default a read is kept for two years, and the consent behind it for five.
const AFTER_RETENTION: Duration = Duration::from_hours(25 * 31 * 24);

pub(crate) async fn measure(setup: &SharedSetup, store: StoreKind, at_least: u32) -> Result<Vec<Verdict>> {
    let deployment = Deployment::open(DeploymentKind::Disk(store), setup).await?;
    let customers = &deployment.customers;
    // A plain VACUUM gives each table maps of its pages, and VACUUM FULL drops them. So each has its own baseline.
    let compacted = bytes(&deployment, store, "VACUUM FULL").await?;
    let before = bytes(&deployment, store, "VACUUM").await?;
    let mut reads = 0;
    while reads < usize::try_from(at_least)? {
        reads += load::run(deployment.server.port, readers(customers)?, customers.len(), LOAD_AT_ONCE)
            .await?
            .len();
    }
    let each = async |vacuum, before: f64| {
        anyhow::Ok((bytes(&deployment, store, vacuum).await? - before) / reads as f64)
    };
    let what = format!("Bytes on {store} for each of {reads} reads");
    let mut verdicts = vec![Verdict::new(what, each("VACUUM", before).await?, Threshold::AtMost(400.0))];

    prune_later(&deployment).await?;
    let mut what = format!("Bytes on {store} for each, after its retention");
    if store == StoreKind::Postgres {
        // A plain VACUUM frees the space for new rows, and gives little of it back to the file system.
        verdicts.push(Verdict::figure(format!("{what} and a plain VACUUM"), each("VACUUM", before).await?));
        what += " and VACUUM FULL";
    }
    verdicts.push(Verdict::new(what, each("VACUUM FULL", compacted).await?, Threshold::AtMost(64.0)));
    Ok(verdicts)
}

/// Does what `procura log prune` would do once the reads' retention has passed.
async fn prune_later(deployment: &Deployment) -> Result<()> {
    let later = Clock::system().now().checked_add(AFTER_RETENTION)?;
    let config = Config::load(&deployment.sandbox.config_path())?;
    let services = Services::open(&config, Clock::new(move || later)).await?;
    services.erasure.prune(&Initiator::CommandLine(None)).await?;
    let left = deployment.query_number("SELECT COUNT(*) FROM records WHERE kind = 'read'").await?;
    ensure!(left == 0, "{left} reads were not pruned");
    Ok(())
}

/// The size of every table and index, with the audit log up to date. Only PostgreSQL is given `vacuum` first.
async fn bytes(deployment: &Deployment, store: StoreKind, vacuum: &str) -> Result<f64> {
    deployment.wait_for_log().await?;
    let sql = match store {
        // This is the file's length after a checkpoint, with any free pages.
        StoreKind::Sqlite => "SELECT page_count * page_size FROM pragma_page_count(), pragma_page_size()",
        StoreKind::Postgres => {
            RawConnection::open(&deployment.database).await?.sql(vacuum).await?;
            "SELECT SUM(pg_total_relation_size(relid)) FROM pg_stat_user_tables"
        }
    };
    Ok(deployment.query_number(sql).await? as f64)
}
