//! Reads the latest rows for `schema check --sample`.

use crate::{
    config::Config,
    contract::{Contracts, Sample},
    error::Result,
    postgres::{Database, Selection},
    preflight,
};

pub async fn sample(config: &Config, latest: u32) -> Result<Sample> {
    let (contracts, database) = (Contracts::load(config)?, Database::connect(config).await?);
    preflight::columns(config, &contracts, &database).await?;
    let mut sample = Sample::new(config, contracts)?;
    let mut scan = database.select(Selection { latest: Some(latest), ..Selection::default() }).await?;
    while let Some(row) = scan.next().await? {
        sample.try_row(&row);
    }
    Ok(sample)
}
