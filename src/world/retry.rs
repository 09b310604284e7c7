//! What work of many requests has in common. An error that is not a `Failure` may pass, and the work
//! then starts over.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::{Instant, sleep};

use crate::{
    event::Event,
    failure::{Failure, Reason},
    observed::Manifest,
    world::host::{Helper, Host},
};

/// A stream that is silent for this long is taken for cut.
const SILENCE: Duration = Duration::from_secs(30);

pub(super) async fn with_idle_timeout<T>(host: &Host, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(SILENCE.min(host.api.timeout), work).await.context("there was no answer in time")?
}

/// For work outside the loop, which would otherwise do the repeating.
pub async fn until_it_works<T>(
    host: &Host,
    what: &str,
    mut chore: impl AsyncFnMut() -> Result<T>,
) -> Result<T, Failure> {
    const ATTEMPTS: u32 = 12;
    (host.api.events)(Event::Doing(what.to_owned()));
    let (mut attempts, mut since) = (0, None);
    loop {
        attempts += 1;
        match chore().await.map_err(anyhow::Error::downcast::<Failure>) {
            Ok(done) => return Ok(done),
            Err(Ok(failure)) => return Err(failure),
            Err(Err(error))
                if attempts == ATTEMPTS || since.get_or_insert_with(Instant::now).elapsed() > host.api.timeout / 2 =>
            {
                return Err(Failure::new(Reason::Failed, format!("{what}: {error:#}")));
            }
            Err(Err(error)) => (host.api.events)(Event::Detail(format!("{what} starts over: {error:#}"))),
        }
        sleep(Duration::from_millis(50) * attempts).await;
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "the host uses SELinux, where a second pod would lock etcd out of its volume; set security.seLinuxLevel to allow one"
)]
pub struct SharesNoLevel;

pub async fn run_pod(host: &Host, pod: &Manifest) -> Result<()> {
    Helper::with(host, pod, async |helper: &Helper| match helper.finished().await {
        Err(_) if helper.has_met_selinux().await => Err(SharesNoLevel.into()),
        outcome => outcome,
    })
    .await
}
