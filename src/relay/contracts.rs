//! Loads the contracts again when their files change, on standbys too. A bad change keeps the old ones.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use tokio::sync::watch;

use crate::{
    config::Config,
    contract::{self, Contracts, Router},
    error::{Error, Kind, Result},
    kafka::blocking,
    metrics::Metrics,
    postgres::Database,
    preflight,
};

const LOOK_INTERVAL: Duration = Duration::from_secs(1);

/// Contracts that are ready to use: their schemas have ids.
pub struct Loaded {
    pub contracts: Arc<Contracts>,
    pub router: Router,
    pub topics: BTreeSet<String>,
}

impl Loaded {
    pub async fn new(config: &Config, contracts: Arc<Contracts>) -> Result<Self> {
        Ok(Self {
            router: Router::new(config, &contracts).await?,
            topics: contracts.topics(config),
            contracts,
        })
    }
}

/// `stamp` must have been taken before `first` was read.
pub fn watch(
    config: Arc<Config>,
    metrics: Arc<Metrics>,
    first: Loaded,
    stamp: u64,
) -> watch::Receiver<Arc<Loaded>> {
    let (publish, current) = watch::channel(Arc::new(first));
    tokio::spawn(async move {
        let (mut in_use, mut seen) = (stamp, stamp);
        let mut failed = None;
        let mut pause = LOOK_INTERVAL;
        loop {
            tokio::time::sleep(pause).await;
            pause = LOOK_INTERVAL;
            let for_stamp = config.clone();
            let stamp = blocking(move || contract::stamp(&for_stamp)).await;
            // Files that are still being copied must not reach the registry, so wait until two looks agree.
            if std::mem::replace(&mut seen, stamp) != stamp {
                continue;
            }
            if stamp != in_use {
                let old = publish.borrow().contracts.clone();
                match reload(&config, &old).await {
                    Ok(loaded) => {
                        tracing::info!("loaded the changed contracts");
                        publish.send_replace(Arc::new(loaded));
                        in_use = stamp;
                    }
                    Err(error) => {
                        if failed.replace(stamp) != Some(stamp) {
                            tracing::error!(fix = error.fix, "keeping the old contracts: {}", error.message);
                        }
                        // The cure may lie elsewhere, in the registry or the table, so the same files are tried again.
                        pause *= if error.kind == Kind::Unavailable { 2 } else { 5 };
                    }
                }
            }
            metrics.contracts_stale.set((stamp != in_use).into());
        }
    });
    current
}

async fn reload(config: &Arc<Config>, old: &Contracts) -> Result<Loaded> {
    let for_load = config.clone();
    let contracts = blocking(move || Contracts::load(&for_load)).await?;
    // A folder that is being replaced looks the same as one from which a contract was removed.
    if let Some(gone) =
        old.names().difference(&contracts.names()).next().filter(|_| config.passthrough.is_some())
    {
        return Err(Error::usage(
            format!("the contract `{gone}` is gone, so [passthrough] would send its rows unchecked"),
            "put it back, or restart the relay if that is what you want",
        ));
    }
    preflight::columns(config, &contracts, &Database::connect(config).await?).await?;
    Loaded::new(config, Arc::new(contracts)).await
}
