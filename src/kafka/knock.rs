//! Tells at once that nothing listens at the brokers' addresses. librdkafka would try again until its time-out.

use std::{io::ErrorKind, sync::Arc, time::Duration};

use tokio::{net::TcpStream, time::timeout};

use super::Cluster;
use crate::{
    config::Config,
    error::{Error, Result},
};

/// A refusal that takes longer, like any other failure, is left to librdkafka.
const KNOCK_LIMIT: Duration = Duration::from_millis(500);

impl Cluster {
    /// As [`Cluster::new`], for a command that a person waits for.
    pub async fn reach(config: &Arc<Config>) -> Result<Self> {
        let (cluster, brokers) = (Self::new(config)?, &config.kafka.brokers);
        for broker in brokers.split(',') {
            let answer = timeout(KNOCK_LIMIT, TcpStream::connect(broker.trim())).await;
            if !matches!(answer, Ok(Err(cause)) if cause.kind() == ErrorKind::ConnectionRefused) {
                return Ok(cluster);
            }
        }
        Err(Error::unavailable(
            format!("Kafka at {brokers}: connection refused"),
            "start the brokers, or correct `kafka.brokers`",
        ))
    }
}
