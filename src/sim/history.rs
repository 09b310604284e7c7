//! Histories: commands, kills and faults in a row, and then the way back to health.

use std::{cell::RefCell, fmt};

use serde_json::json;

use super::{Random, Sim, commands::Line, faults::FAULTS, invariants::BYSTANDER, world::Session};
use crate::{
    failure::{Failure, Reason},
    observed::Kind,
    reconcile::health,
};

/// The plane that a history begins with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Start {
    pub takes_policy: bool,
    pub flags: &'static str,
}

pub const STARTS: [Start; 8] = [
    Start { takes_policy: true, flags: "--etcd-replicas=3 --etcd-pvc-delete-policy=Delete" },
    Start { takes_policy: false, flags: "--etcd-replicas=3 --etcd-pvc-delete-policy=Delete --storage-class=retained" },
    Start { takes_policy: true, flags: "--etcd-pvc-delete-policy=Delete --storage-class=retained" },
    Start { takes_policy: false, flags: "--etcd-pvc-delete-policy=Delete" },
    Start { takes_policy: true, flags: "--etcd-replicas=3" },
    Start { takes_policy: false, flags: "" },
    Start {
        takes_policy: true,
        flags: "--failure-tolerance=zone --storage-class=local --etcd-pvc-delete-policy=Delete",
    },
    Start { takes_policy: false, flags: "--etcd-replicas=3 --storage-class=local" },
];

/// A command line, or a fault.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub what: &'static str,
    pub kill_at: Option<usize>,
    /// With one, controllers lag, watches are behind and replies get lost, as it chooses.
    pub seed: Option<u64>,
}

impl Step {
    pub fn plain(what: &'static str) -> Self {
        Self { what, kill_at: None, seed: None }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let prompt = if FAULTS.contains(&self.what) { "#" } else { "$ ctl" };
        let killed = self.kill_at.map(|at| format!(", killed at write {at}")).unwrap_or_default();
        let rough = self.seed.map(|seed| format!(", lagging by seed {seed}")).unwrap_or_default();
        write!(out, "{prompt} {}{killed}{rough}", self.what)
    }
}

#[derive(Clone, Debug)]
pub struct History {
    pub start: Start,
    pub steps: Vec<Step>,
}

impl Start {
    /// A plane that serves, a backup of it, some writes since, and someone else's claim beside it.
    pub fn install(self) -> Sim {
        let mut sim = Sim::default();
        (sim.api.takes_policy, sim.api.rewrites_images) = (self.takes_policy, !self.takes_policy);
        let spec = json!({"resources": {"requests": {"storage": "1Gi"}}});
        sim.api.create(json!({"kind": Kind::Claim, "metadata": {"name": BYSTANDER}, "spec": spec})).unwrap();
        for line in [&format!("init --kubernetes-version=1.33.4 {}", self.flags), "backup FILE"] {
            sim.command(line, None, None).unwrap();
        }
        assert_eq!(sim.oracle.violation, None);
        sim
    }
}

impl Sim {
    fn log(&mut self, line: impl FnOnce() -> String) {
        if let Some(log) = &mut self.oracle.log {
            log.push(line());
        }
    }

    fn command(&mut self, line: &str, kill_at: Option<usize>, seed: Option<u64>) -> Result<(), Failure> {
        self.session = Session::default();
        (self.session.kill_at, self.session.is_rough) = (kill_at, seed.is_some());
        self.session.trace = self.oracle.log.as_ref().map(|_| RefCell::default());
        self.random = Random(seed.unwrap_or_default());
        // A quick user finds the host still at work.
        if seed.is_none() || self.random.one_in(2) {
            self.settle();
        }
        let served = self.served();
        let outcome = self.ctl(Line(line));
        if let Some(failure) = outcome.as_ref().err().filter(|_| !self.is_killed()) {
            self.check_failure(failure, Line(line), served);
        }
        let trace = self.session.trace.take().unwrap_or_default().into_inner().join("; ");
        self.log(|| format!("ctl {line}: {trace}\n    => {outcome:?}"));
        self.client_writes();
        outcome
    }

    pub fn step(&mut self, step: Step) -> Result<(), Failure> {
        if !FAULTS.contains(&step.what) {
            return self.command(step.what, step.kill_at, step.seed);
        }
        self.log(|| step.to_string());
        self.inject(step.what);
        self.check_claims();
        Ok(())
    }

    /// Once faults stop, the commands that `status` and the hints name lead to a healthy plane, or to none.
    pub fn follow_the_advice(&mut self) {
        self.end_faults();
        let mut tried: Vec<String> = Vec::new();
        let (mut hinted, mut earlier) = (Vec::new(), Vec::new());
        while self.oracle.violation.is_none() {
            self.settle();
            let Ok(seen) = self.status() else { return self.check(false, || "status fails".into()) };
            let mut problems = health::problems(&seen);
            // A pause is only as good as the way back from it.
            if seen.is_paused() && problems.is_empty() {
                problems.push(health::Problem { message: "it is paused".into(), remedy: Some("resume".into()) });
            }
            if seen.id.is_none() || problems.is_empty() {
                // Only a removal shows whether a Retain that was set by hand has been forgotten.
                if self.oracle.is_retained_by_hand {
                    let _ = self.command("deinit --lost-node=DOWN", None, None);
                }
                return;
            }
            // A hint can name several ways. Once all else has been tried, so are the others.
            earlier.extend(hinted.clone());
            let advice = hinted
                .into_iter()
                .chain(problems.iter().filter_map(|problem| problem.remedy.clone()))
                .chain(earlier.clone());
            let lines =
                advice.map(|line: String| line.trim_start_matches("ctl ").trim_end_matches(" -n plane").to_owned());
            let changes_nothing =
                |line: &String| ["status", "volumes list", "backup"].iter().any(|start| line.starts_with(start));
            // That hint is for data that has been decrypted.
            let applies = |line: &String| !line.starts_with("init --allow-unreadable") || self.is_decrypted();
            let is_usable = |line: &String| {
                tried.iter().filter(|other| *other == line).count() < 3 && !changes_nothing(line) && applies(line)
            };
            let Some(line) = lines.into_iter().find(is_usable) else {
                return self.give_up(&format!("{problems:?}, after {tried:?}"));
            };
            let discards = line.contains("Delete")
                || line.contains("discard")
                || (line.contains("restore") && !format!("{problems:?}").contains("did not finish"));
            self.check(!(discards && self.is_data_intact()), || {
                format!("the data is intact, and the advice is: ctl {line}")
            });
            let failure = self.command(&line, None, None).err();
            let hints = failure
                .iter()
                .flat_map(|failure| failure.hint.iter().chain([&failure.message]).flat_map(|text| text.lines()));
            let suggested = |hint: &str| match hint.split_once(", add --lost-node") {
                Some((_, nodes)) => Some(format!("{line} --lost-node{nodes}")),
                None => Some(hint.split_once(": ctl ")?.1.to_owned()),
            };
            hinted = hints.filter_map(suggested).collect();
            // With no earlier state to go back to, a user who reads this names a version that exists.
            let says = |words: &str| failure.as_ref().is_some_and(|failure| failure.message.contains(words));
            if failure.as_ref().is_some_and(|failure| failure.reason == Reason::TimedOut)
                && self.api.of(Kind::Claim).any(|claim| claim.body["spec"]["storageClassName"] == "broken")
            {
                self.api.mends_the_broken_class = true;
                hinted.insert(0, line.clone());
            }
            for at in 0..3 {
                if says(&format!("etcd-{at} is in the way, and is for another volume; delete it"))
                    && !says("is running")
                {
                    self.inject(&format!("delete claim {at}"));
                }
            }
            if says("nodes cannot do without --workers, and the plane has") {
                self.commit(|data| data.workers.clear());
            }
            if says("cannot pull") {
                hinted.extend(["init", "upgrade"].map(|verb| format!("{verb} --kubernetes-version=1.34.3")));
            }
            tried.push(line);
        }
    }

    /// With the data lost and no backup of it, only its removal is left.
    fn give_up(&mut self, why: &str) {
        self.check(!self.is_data_intact(), || format!("the data is intact, and no advice is left: {why}"));
        for line in ["upgrade --no-protect", "deinit --etcd-pvc-delete-policy=Delete --lost-node=DOWN"] {
            let outcome = if self.oracle.violation.is_none() { self.command(line, None, None) } else { Ok(()) };
            self.check(outcome.is_ok() || line.contains("protect"), || {
                format!("deinit does not work from this state: {outcome:?}")
            });
        }
    }
}

impl History {
    pub fn play(&self, mut sim: Sim) -> Sim {
        for step in &self.steps {
            if sim.oracle.violation.is_none() {
                let _ = sim.step(*step);
            }
        }
        sim.follow_the_advice();
        sim
    }

    /// The shortest history that shows the same violation, with all that happened in it.
    pub fn explain(mut self) -> String {
        let start = self.start.install();
        let kind = |history: &Self| {
            Some(
                history
                    .play(start.clone())
                    .oracle
                    .violation?
                    .chars()
                    .filter(|c| c.is_alphabetic())
                    .take(25)
                    .collect::<String>(),
            )
        };
        let wanted = kind(&self);
        while let Some(simpler) = self.simplifications().find(|simpler| kind(simpler) == wanted) {
            self = simpler;
        }
        let mut sim = start.clone();
        sim.oracle.log = Some(Vec::new());
        let oracle = self.play(sim).oracle;
        let steps: Vec<_> = self.steps.iter().map(Step::to_string).collect();
        format!(
            "{}\n  on {:?}\n  {}\nin full:\n  {}",
            oracle.violation.unwrap_or_default(),
            self.start,
            steps.join("\n  "),
            oracle.log.unwrap().join("\n  ")
        )
    }

    fn simplifications(&self) -> impl Iterator<Item = Self> + use<> {
        let (start, steps) = (self.start, self.steps.clone());
        (0..steps.len() * 3).filter_map(move |choice| {
            let (mut steps, at) = (steps.clone(), choice % steps.len());
            match choice / steps.len() {
                0 => drop(steps.remove(at)),
                1 => drop(steps[at].seed.take()?),
                _ => drop(steps[at].kill_at.take()?),
            }
            Some(Self { start, steps })
        })
    }
}
