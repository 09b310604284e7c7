//! Times each wait, says what it is for, and finds out why it takes long.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::World;
use crate::{
    event::Event,
    failure::{Failure, Reason},
    observed::Observed,
    reconcile::{Action, Wait},
    spec::HumanDuration,
};

/// A healthy start has its passing complaints, such as a claim that is not bound yet.
const QUIET: Duration = Duration::from_secs(6);
const DIAGNOSE_EVERY: Duration = Duration::from_secs(4);

pub struct Waits {
    timeout: Duration,
    /// A wait that is interrupted by another goes on where it was, so that flapping cannot hold off the timeout.
    spent: BTreeMap<String, Duration>,
    /// Since when something has been failing without a break, and the longest grace that it has had.
    failing: Option<(Duration, Duration)>,
    ticked: Duration,
    diagnosed: Duration,
    told: BTreeSet<String>,
    last_actions: Vec<Action>,
}

impl Waits {
    pub fn new(timeout: Duration, now: Duration) -> Self {
        Self {
            timeout,
            spent: BTreeMap::new(),
            failing: None,
            ticked: now,
            diagnosed: now,
            told: BTreeSet::new(),
            last_actions: Vec::new(),
        }
    }

    pub fn spend(&mut self, on: &str, now: Duration) -> Duration {
        let total = self.spent.entry(on.to_owned()).or_default();
        *total += now.saturating_sub(std::mem::replace(&mut self.ticked, now));
        *total
    }

    /// Says whether these are the very actions that were tried last, with no wait between.
    pub fn announce(&mut self, world: &impl World, actions: &[Action]) -> bool {
        if actions == self.last_actions {
            return true;
        }
        self.last_actions = actions.to_vec();
        for action in actions {
            world.tell(if action.is_notable() {
                Event::Doing(action.to_string())
            } else {
                Event::Detail(action.to_string())
            });
        }
        if actions.iter().any(Action::is_notable) {
            self.spent.retain(|what, _| actions.iter().any(|action| action.to_string() == *what));
        }
        self.ticked = world.now();
        false
    }

    pub fn retry(&mut self, world: &impl World, action: &Action, causes: Vec<String>) -> Result<(), Failure> {
        let spent = self.spend(&action.to_string(), world.now());
        if spent > self.timeout {
            let message =
                explained(format!("{action} did not take effect in {}", HumanDuration(self.timeout)), &causes);
            return Err(Failure::new(Reason::TimedOut, message));
        }
        self.stalled(world, causes.into_iter().filter(|_| spent > QUIET * 2));
        Ok(())
    }

    pub async fn gives_up(&mut self, world: &impl World, wait: &Wait, seen: &Observed) -> Result<bool, Failure> {
        world.tell(Event::Waiting(wait.what.clone()));
        self.last_actions.clear();
        let spent = self.spend(&wait.what, world.now());
        if let Some(timeout) = wait.timeout {
            return Ok(spent > timeout.min(self.timeout));
        }
        // A back-off no longer says that the pull was throttled.
        let (since, longest) = self.failing.unwrap_or((world.now(), Duration::ZERO));
        self.failing = wait.grace.map(|grace| (since, longest.max(grace)));
        let is_fatal = wait.grace == Some(Duration::ZERO)
            || self.failing.is_some_and(|(since, grace)| world.now() - since > grace);
        let over = is_fatal || spent > self.timeout;
        if !over && (spent < QUIET || world.now() < self.diagnosed + DIAGNOSE_EVERY) {
            return Ok(false);
        }
        let mut causes = [wait.causes.clone(), world.diagnose(seen, &wait.objects).await].concat();
        causes.dedup();
        self.diagnosed = world.now();
        if is_fatal {
            return Err(Failure::stuck(explained(format!("gave up waiting for {}", wait.what), &causes)));
        }
        if over {
            let left = wait.objects.iter().map(|object| format!("still waiting for {object}"));
            let causes = if causes.is_empty() { left.collect() } else { causes };
            let message = explained(
                format!("timed out after {} waiting for {}", HumanDuration(self.timeout), wait.what),
                &causes,
            );
            return Err(Failure::new(Reason::TimedOut, message));
        }
        self.stalled(world, causes.into_iter());
        Ok(false)
    }

    fn stalled(&mut self, world: &impl World, causes: impl Iterator<Item = String>) {
        for cause in causes {
            // A log's lines differ with every crash.
            if self.told.insert(cause.lines().next().unwrap_or_default().to_owned()) {
                world.tell(Event::Stall(cause));
            }
        }
    }
}

fn explained(what: String, causes: &[String]) -> String {
    causes.iter().fold(what, |message, cause| format!("{message}\n- {cause}"))
}
