//! One run at a time. Nothing here compares two machines' clocks: a holder is dead once its Lease has
//! not changed for `LAPSE` by the watcher's own.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use serde_json::json;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};

use super::{ApiError, Host, unless_forbidden, unless_stale};
use crate::{
    event::Event,
    failure::{Failure, Reason},
    format::{PlaneId, names},
    observed::{Kind, Object},
    reconcile::DeleteMode,
};

const RENEW_EVERY: Duration = Duration::from_secs(2);
/// A holder writes nothing later than this after a renewal was sent.
pub const VALID_FOR: Duration = Duration::from_secs(8);
const LAPSE: Duration = Duration::from_secs(12);

#[derive(Clone)]
enum LockState {
    Renewed(Instant),
    Lost(Failure),
}

pub struct Lock {
    host: Host,
    holder: String,
    hold: Arc<Mutex<LockState>>,
    renewal: Mutex<JoinSet<()>>,
}

fn holder_of(lease: &Object) -> &str {
    lease.text("/spec/holderIdentity").unwrap_or_default()
}

fn locked(host: &Host, lease: &Object) -> Failure {
    let message = format!("another run holds the lock in namespace {}: {}", host.namespace, holder_of(lease));
    Failure::new(Reason::Locked, message).hint("try again when it has finished")
}

fn lost(how: &str) -> LockState {
    LockState::Lost(Failure::new(Reason::LockLost, format!("this run has stopped, because its lock {how}")))
}

/// `None` while another try may still renew the lock.
fn renewal_failure(error: &ApiError, unrenewed: Duration, timeout: Duration) -> Option<LockState> {
    let longest = if error.is_retryable() || error.is_stale() { timeout.max(VALID_FOR) } else { VALID_FOR };
    (unrenewed > longest).then(|| match error {
        ApiError::Unreachable { .. } => LockState::Lost(error.clone().into()),
        _ => lost(&format!("could not be renewed for {}s: {error}", longest.as_secs())),
    })
}

fn now() -> String {
    format!("{:.6}", jiff::Timestamp::now())
}

impl Lock {
    /// Waits to learn whether the present holder, if any, is alive. Gives the Lease that a dead one left.
    pub async fn wait_for_holder(host: &Host) -> Result<Option<Object>, Failure> {
        // A user who may not read it hears so from the checks, along with all else that is missing.
        let Some(first) = unless_forbidden(host.get(Kind::Lease, names::LOCK).await)?.flatten() else {
            return Ok(None);
        };
        let since = Instant::now();
        (host.api.events)(Event::Waiting(format!(
            "a sign of life from the run that holds the lock, {}",
            holder_of(&first)
        )));
        let outcome = loop {
            match host.get(Kind::Lease, names::LOCK).await? {
                None => break Ok(None),
                Some(lease) if lease.object_ref() != first.object_ref() => break Err(locked(host, &lease)),
                Some(_) if since.elapsed() < LAPSE => sleep(Duration::from_millis(250)).await,
                Some(lease) if lease.plane().is_some() => break Ok(Some(lease)),
                Some(_) => {
                    break Err(Failure::refused(format!("Lease {} is in the way, and is not ctl's", names::LOCK)));
                }
            }
        };
        (host.api.events)(Event::Idle);
        outcome
    }

    /// Not held until `acquire`. It exists first, so that a signal in between can still free it.
    pub fn new(host: &Host, command: &str) -> Self {
        let user = std::env::var("USER").unwrap_or_else(|_| format!("uid{}", rustix::process::getuid().as_raw()));
        let machine = gethostname::gethostname().to_string_lossy().into_owned();
        let holder = format!(
            "ctl {command} by {user}@{machine}, process {}, since {:.3}",
            std::process::id(),
            jiff::Timestamp::now()
        );
        Self {
            host: host.clone(),
            holder,
            hold: Arc::new(Mutex::new(lost("was never taken"))),
            renewal: Mutex::default(),
        }
    }

    pub async fn acquire(&self, id: &PlaneId, abandoned: Option<&Object>) -> Result<(), Failure> {
        let body = json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": names::LOCK, "labels": id.labels("lock")},
            "spec": {"holderIdentity": self.holder, "leaseDurationSeconds": LAPSE.as_secs(), "acquireTime": now(), "renewTime": now()},
        });
        let sent = Instant::now();
        let mut read = abandoned;
        let lease = loop {
            match self.host.store(Kind::Lease, body.clone(), read).await {
                Ok(lease) => break lease,
                Err(error) if !error.is_stale() => return Err(error.into()),
                Err(error) => match self.host.get(Kind::Lease, names::LOCK).await? {
                    Some(lease) if holder_of(&lease) == self.holder => break lease,
                    Some(lease) => return Err(locked(&self.host, &lease)),
                    None if read.take().is_none() && error.code() == Some(404) => return Err(error.into()),
                    None => {}
                },
            }
        };
        set(&self.hold, LockState::Renewed(sent));
        let renewal = renew(self.host.clone(), lease, sent, self.hold.clone());
        self.renewal.lock().unwrap_or_else(PoisonError::into_inner).spawn(renewal);
        Ok(())
    }

    fn hold(&self) -> LockState {
        self.hold.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Returns once it is safe to write.
    pub async fn held(&self) -> Result<(), Failure> {
        loop {
            match self.hold() {
                LockState::Lost(failure) => return Err(failure),
                LockState::Renewed(at) if at.elapsed() < VALID_FOR => return Ok(()),
                LockState::Renewed(_) => sleep(Duration::from_millis(100)).await,
            }
        }
    }

    /// Returns when it is no longer safe to write, so that a write that is being repeated can be dropped.
    pub async fn lapse(&self) {
        while matches!(self.hold(), LockState::Renewed(at) if at.elapsed() < VALID_FOR) {
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// Stops renewing. A namespace that is being deleted takes the Lease with it.
    pub fn let_go(&self) {
        self.renewal.lock().unwrap_or_else(PoisonError::into_inner).abort_all();
        set(&self.hold, lost("was given up"));
    }

    pub async fn release(&self, timeout: Duration) -> Result<(), ApiError> {
        self.let_go();
        let host = Host { api: self.host.api.with_timeout(timeout), ..self.host.clone() };
        let own = host.get(Kind::Lease, names::LOCK).await?.filter(|lease| holder_of(lease) == self.holder);
        let Some(lease) = own else { return Ok(()) };
        unless_stale(host.delete(&lease.object_ref(), DeleteMode::Cascade).await)
    }
}

fn set(hold: &Mutex<LockState>, to: LockState) {
    *hold.lock().unwrap_or_else(PoisonError::into_inner) = to;
}

async fn renew(host: Host, mut lease: Object, mut renewed_at: Instant, hold: Arc<Mutex<LockState>>) {
    let timeout = host.api.timeout;
    let host = Host { api: host.api.with_timeout(VALID_FOR), ..host };
    let mut pause = RENEW_EVERY;
    let end = loop {
        sleep(std::mem::replace(&mut pause, Duration::from_millis(100))).await;
        let mut body = lease.to_json();
        body["spec"]["renewTime"] = json!(now());
        let sent = Instant::now();
        let error = match host.store(Kind::Lease, body, Some(&lease)).await {
            Ok(renewed) => {
                (lease, pause, renewed_at) = (renewed, RENEW_EVERY, sent);
                set(&hold, LockState::Renewed(sent));
                continue;
            }
            Err(error) => error,
        };
        if error.is_stale() {
            match host.get(Kind::Lease, names::LOCK).await {
                Ok(Some(found)) if holder_of(&found) == holder_of(&lease) => lease = found,
                Ok(Some(found)) => break lost(&format!("went to {}", holder_of(&found))),
                Ok(None) => break lost("was deleted"),
                Err(_) => {}
            }
        }
        if let Some(end) = renewal_failure(&error, renewed_at.elapsed(), timeout) {
            break end;
        }
    };
    set(&hold, end);
}
