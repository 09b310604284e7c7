//! One run at a time. Nothing here compares two machines' clocks: a holder is dead once its Lease has
//! not changed for `LAPSE` by the watcher's own.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use serde_json::{Value, json};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};

use super::{ApiError, Host, unless_forbidden, unless_stale};
use crate::{
    event::Event,
    failure::{Failure, Reason},
    plan::Manner,
    state::{Kind, Object, PlaneId, names},
};

const RENEW_EVERY: Duration = Duration::from_secs(2);
/// A holder writes nothing later than this after a renewal was sent.
pub const VALID_FOR: Duration = Duration::from_secs(8);
const LAPSE: Duration = Duration::from_secs(12);

#[derive(Clone)]
enum Hold {
    Renewed(Instant),
    Lost(String),
}

pub struct Lock {
    host: Host,
    holder: String,
    hold: Arc<Mutex<Hold>>,
    renewal: Mutex<JoinSet<()>>,
}

fn holder_of(lease: &Object) -> &str {
    lease.text("/spec/holderIdentity").unwrap_or_default()
}

fn locked(host: &Host, lease: &Object) -> Failure {
    let message: String = format!("another run holds the lock in namespace {}: {}", host.namespace, holder_of(lease));
    Failure::new(Reason::Locked, message).hint("try again when it has finished")
}

fn now() -> String {
    format!("{:.6}", jiff::Timestamp::now())
}

impl Lock {
    /// Waits to learn whether the present holder, if any, is alive. Gives the Lease that a dead one left.
    pub async fn vacancy(host: &Host) -> Result<Option<Object>, Failure> {
        // A user who may not read it hears so from the checks, along with all else that is missing.
        let Some(first) = unless_forbidden(host.get(Kind::Lease, names::LOCK).await)?.flatten() else {
            return Ok(None);
        };
        let since: Instant = Instant::now();
        (host.api.events)(Event::Waiting(format!(
            "a sign of life from the run that holds the lock, {}",
            holder_of(&first)
        )));
        let outcome: Result<Option<Object>, Failure> = loop {
            match host.get(Kind::Lease, names::LOCK).await? {
                None => break Ok(None),
                Some(lease) if lease.handle() != first.handle() => break Err(locked(host, &lease)),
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
        let user: String =
            std::env::var("USER").unwrap_or_else(|_| format!("uid{}", rustix::process::getuid().as_raw()));
        let machine: String = gethostname::gethostname().to_string_lossy().into_owned();
        let holder: String = format!(
            "ctl {command} by {user}@{machine}, process {}, since {:.3}",
            std::process::id(),
            jiff::Timestamp::now()
        );
        Self {
            host: host.clone(),
            holder,
            hold: Arc::new(Mutex::new(Hold::Lost("nobody".into()))),
            renewal: Mutex::default(),
        }
    }

    pub async fn acquire(&self, id: &PlaneId, abandoned: Option<&Object>) -> Result<(), Failure> {
        let body: Value = json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": names::LOCK, "labels": id.labels("lock")},
            "spec": {"holderIdentity": self.holder, "leaseDurationSeconds": LAPSE.as_secs(), "acquireTime": now(), "renewTime": now()},
        });
        let sent: Instant = Instant::now();
        let mut read: Option<&Object> = abandoned;
        let lease: Object = loop {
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
        set(&self.hold, Hold::Renewed(sent));
        let host: Host = Host { api: self.host.api.with_patience(VALID_FOR), ..self.host.clone() };
        self.renewal.lock().unwrap_or_else(PoisonError::into_inner).spawn(renew(host, lease, self.hold.clone()));
        Ok(())
    }

    fn hold(&self) -> Hold {
        self.hold.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Returns once the lock has gone without a renewal for so long that waiting for one is of no use.
    pub async fn starvation(&self) -> Failure {
        let longest: Duration = self.host.api.patience.max(VALID_FOR);
        while !matches!(self.hold(), Hold::Renewed(at) if at.elapsed() > longest) {
            sleep(Duration::from_millis(100)).await;
        }
        Failure::new(
            Reason::HostUnreachable,
            format!("cannot reach {}: it has not renewed the lock for {}s", self.host.api.server, longest.as_secs()),
        )
    }

    /// Returns once it is safe to write.
    pub async fn held(&self) -> Result<(), Failure> {
        loop {
            match self.hold() {
                Hold::Lost(to) => {
                    return Err(Failure::new(
                        Reason::LockLost,
                        format!("this run has stopped, because its lock went to {to}"),
                    ));
                }
                Hold::Renewed(at) if at.elapsed() < VALID_FOR => return Ok(()),
                Hold::Renewed(_) => sleep(Duration::from_millis(100)).await,
            }
        }
    }

    /// Returns when it is no longer safe to write, so that a write that is being repeated can be dropped.
    pub async fn lapse(&self) {
        while matches!(self.hold(), Hold::Renewed(at) if at.elapsed() < VALID_FOR) {
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// Stops renewing. A namespace that is being deleted takes the Lease with it.
    pub fn let_go(&self) {
        self.renewal.lock().unwrap_or_else(PoisonError::into_inner).abort_all();
        set(&self.hold, Hold::Lost("nobody: it was given up".into()));
    }

    pub async fn release(&self, patience: Duration) -> Result<(), ApiError> {
        self.let_go();
        let host: Host = Host { api: self.host.api.with_patience(patience), ..self.host.clone() };
        let own: Option<Object> =
            host.get(Kind::Lease, names::LOCK).await?.filter(|lease| holder_of(lease) == self.holder);
        let Some(lease) = own else { return Ok(()) };
        unless_stale(host.delete(&lease.handle(), Manner::Cascade).await)
    }
}

fn set(hold: &Mutex<Hold>, to: Hold) {
    *hold.lock().unwrap_or_else(PoisonError::into_inner) = to;
}

async fn renew(host: Host, mut lease: Object, hold: Arc<Mutex<Hold>>) {
    let mut pause: Duration = RENEW_EVERY;
    loop {
        sleep(std::mem::replace(&mut pause, Duration::from_millis(100))).await;
        let mut body: Value = lease.to_json();
        body["spec"]["renewTime"] = json!(now());
        let sent: Instant = Instant::now();
        match host.store(Kind::Lease, body, Some(&lease)).await {
            Ok(renewed) => {
                (lease, pause) = (renewed, RENEW_EVERY);
                set(&hold, Hold::Renewed(sent));
            }
            Err(error) if error.is_stale() => match host.get(Kind::Lease, names::LOCK).await {
                Ok(Some(found)) if holder_of(&found) == holder_of(&lease) => lease = found,
                Ok(Some(found)) => return set(&hold, Hold::Lost(holder_of(&found).to_owned())),
                Ok(None) => return set(&hold, Hold::Lost("nobody: its Lease was deleted".into())),
                Err(_) => {}
            },
            Err(_) => {}
        }
    }
}
