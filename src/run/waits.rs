//! Times each wait, says what it is for, and finds out why it takes long.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use tokio::time::Instant;

use crate::{
    event::Event,
    failure::{Failure, Reason},
    host::{Host, diagnose},
    plan::{Action, Wait},
    spec::Span,
    state::Observed,
};

/// A healthy start has its passing complaints, such as a claim that is not bound yet.
const QUIET: Duration = Duration::from_secs(6);
const DIAGNOSE_EVERY: Duration = Duration::from_secs(4);

pub struct Waits {
    host: Host,
    timeout: Duration,
    /// A wait that is interrupted by another goes on where it was, so that flapping cannot hold off the timeout.
    spent: BTreeMap<String, Duration>,
    ticked: Instant,
    diagnosed: Instant,
    told: BTreeSet<String>,
    last_actions: Vec<String>,
}

impl Waits {
    pub fn new(host: Host, timeout: Duration) -> Self {
        let now: Instant = Instant::now();
        Self {
            host,
            timeout,
            spent: BTreeMap::new(),
            ticked: now,
            diagnosed: now,
            told: BTreeSet::new(),
            last_actions: Vec::new(),
        }
    }

    fn tell(&self, event: Event) {
        (self.host.api.events)(event);
    }

    fn spend(&mut self, on: &str) -> Duration {
        let total: &mut Duration = self.spent.entry(on.to_owned()).or_default();
        *total += std::mem::replace(&mut self.ticked, Instant::now()).elapsed();
        *total
    }

    /// Says whether these are the very actions that were tried last, with no wait between.
    pub fn announce(&mut self, actions: &[Action]) -> bool {
        let described: Vec<String> = actions.iter().map(|action| format!("{action:?}")).collect();
        if described == self.last_actions {
            return true;
        }
        self.last_actions = described;
        for action in actions {
            self.tell(if action.is_notable() {
                Event::Doing(action.to_string())
            } else {
                Event::Detail(action.to_string())
            });
        }
        if actions.iter().any(Action::is_notable) {
            self.spent.retain(|what, _| actions.iter().any(|action| action.to_string() == *what));
        }
        self.ticked = Instant::now();
        false
    }

    pub fn retry(&mut self, action: &Action, causes: Vec<String>) -> Result<(), Failure> {
        let spent: Duration = self.spend(&action.to_string());
        if spent > self.timeout {
            return Err(Failure::new(
                Reason::TimedOut,
                explained(format!("{action} did not take effect in {}", Span(self.timeout)), &causes),
            ));
        }
        self.stalled(causes.into_iter().filter(|_| spent > QUIET * 2));
        Ok(())
    }

    pub async fn gives_up(&mut self, wait: &Wait, seen: &Observed) -> Result<bool, Failure> {
        self.tell(Event::Waiting(wait.what.clone()));
        self.last_actions.clear();
        let spent: Duration = self.spend(&wait.what);
        if let Some(patience) = wait.patience {
            return Ok(spent > patience.min(self.timeout));
        }
        let over: bool = wait.hopeless || spent > self.timeout;
        if !over && (spent < QUIET || self.diagnosed.elapsed() < DIAGNOSE_EVERY) {
            return Ok(false);
        }
        let mut causes: Vec<String> =
            [wait.causes.clone(), diagnose::causes(&self.host, seen, &wait.suspects).await].concat();
        causes.dedup();
        self.diagnosed = Instant::now();
        if wait.hopeless {
            return Err(Failure::stuck(explained(format!("gave up waiting for {}", wait.what), &causes)));
        }
        if over {
            let left = wait.suspects.iter().map(|suspect| format!("still waiting for {suspect}"));
            let causes: Vec<String> = if causes.is_empty() { left.collect() } else { causes };
            return Err(Failure::new(
                Reason::TimedOut,
                explained(format!("timed out after {} waiting for {}", Span(self.timeout), wait.what), &causes),
            ));
        }
        self.stalled(causes.into_iter());
        Ok(false)
    }

    fn stalled(&mut self, causes: impl Iterator<Item = String>) {
        for cause in causes {
            // A log's lines differ with every crash.
            if self.told.insert(cause.lines().next().unwrap_or_default().to_owned()) {
                self.tell(Event::Stall(cause));
            }
        }
    }
}

fn explained(what: String, causes: &[String]) -> String {
    causes.iter().fold(what, |message, cause| format!("{message}\n- {cause}"))
}
