//! Which histories are tried. `CTL_TEST_SEED` chooses the samples, and `scripts/test --all` runs the ignored ones.

use std::{
    collections::BTreeMap,
    io::Write,
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    time::Instant,
};

use super::{
    Random, Sim,
    commands::COMMANDS,
    faults::FAULTS,
    history::{History, STARTS, Start, Step},
};

fn seed() -> u64 {
    std::env::var("CTL_TEST_SEED").map_or(1, |seed| seed.parse().unwrap())
}

/// Past the capture of output, so that it shows during a run, and in one that passes.
fn show(text: &str) {
    writeln!(std::io::stderr(), "{text}").unwrap();
}

/// Counts histories, and those with a violation by its kind.
#[derive(Default)]
struct Tally {
    histories: AtomicUsize,
    failures: Mutex<BTreeMap<String, usize>>,
}

impl Tally {
    /// Shows the first three of each kind at once, because a long run takes minutes to end.
    fn add(&self, sim: &Sim, history: impl FnOnce() -> History) {
        self.histories.fetch_add(1, Ordering::Relaxed);
        if let Some(violation) = &sim.oracle.violation {
            let kind = violation.chars().filter(|c| c.is_alphabetic() || *c == ' ').take(90).collect();
            let nth = *self.failures.lock().unwrap().entry(kind).and_modify(|count| *count += 1).or_insert(1);
            if nth <= 3 {
                show(&format!("with CTL_TEST_SEED={}: {}\n", seed(), history().explain()));
            }
        }
    }

    /// Shares `jobs` among the processors, and fails if any history had a violation.
    fn run(name: &str, jobs: usize, job: impl Fn(usize, &Self) + Sync) {
        let (tally, next, started) = (Self::default(), AtomicUsize::new(0), Instant::now());
        let work = || {
            (0..)
                .map(|_| next.fetch_add(1, Ordering::Relaxed))
                .take_while(|at| *at < jobs)
                .for_each(|at| job(at, &tally))
        };
        std::thread::scope(|scope| {
            (0..std::thread::available_parallelism().unwrap().get()).for_each(|_| drop(scope.spawn(work)))
        });
        let (histories, failures) = (tally.histories.into_inner(), tally.failures.into_inner().unwrap());
        show(&format!("{name}: {histories} histories in {:.0?}", started.elapsed()));
        assert!(histories > 0 && failures.is_empty(), "the violations that were shown above: {failures:#?}");
    }
}

/// A command with the plane made ready for it, and how many writes it then makes.
struct Prepared {
    sim: Sim,
    history: History,
    line: &'static str,
    writes: usize,
    succeeds: bool,
}

fn prepare(start: Start, (before, line): (&[&'static str], &'static str)) -> Prepared {
    let (mut sim, steps): (_, Vec<_>) = (start.install(), before.iter().map(|what| Step::plain(what)).collect());
    steps.iter().for_each(|step| drop(sim.step(*step)));
    let mut whole = sim.clone();
    let succeeds = whole.step(Step::plain(line)).is_ok();
    Prepared { sim, history: History { start, steps }, line, writes: whole.session.writes, succeeds }
}

impl Prepared {
    fn with(&self, more: &[Step]) -> History {
        History { start: self.history.start, steps: [&self.history.steps, more].concat() }
    }

    fn killed(&self, at: usize) -> (Step, Sim) {
        let (step, mut sim) = (Step { kill_at: Some(at), ..Step::plain(self.line) }, self.sim.clone());
        let _ = sim.step(step);
        (step, sim)
    }
}

/// Each command on so many of the planes.
fn every_kill_point(name: &str, planes: usize) {
    Tally::run(name, planes * COMMANDS.len(), |job, tally| {
        let (round, command) = (job / COMMANDS.len(), job % COMMANDS.len());
        let prepared = prepare(STARTS[(command + round + seed() as usize) % STARTS.len()], COMMANDS[command]);
        for at in 1..=prepared.writes {
            let ((killed, mut sim), again) = (prepared.killed(at), Step::plain(prepared.line));
            let outcome = sim.step(again);
            // After its last write there may be nothing left for it to find.
            let is_done = at == prepared.writes
                && outcome.as_ref().is_err_and(|failure| matches!(failure.reason.exit_code(), 3 | 4));
            if prepared.succeeds && outcome.is_err() && !is_done && sim.oracle.violation.is_none() {
                sim.oracle.violation = Some(format!("ctl {} does not finish its own work: {outcome:?}", prepared.line));
            }
            sim.follow_the_advice();
            tally.add(&sim, || prepared.with(&[killed, again]));
        }
    });
}

/// Each command or fault after each kill point of each command, or one in `thinning` of those.
fn pairs(name: &str, starts: &[Start], thinning: usize, is_due: impl Fn(usize) -> bool + Sync) {
    let mut seconds: Vec<_> = COMMANDS.iter().map(|(_, line)| *line).chain(FAULTS.iter().copied()).collect();
    seconds.dedup();
    Tally::run(name, starts.len() * COMMANDS.len(), |job, tally| {
        if !is_due(job) {
            return;
        }
        let prepared = prepare(starts[job / COMMANDS.len()], COMMANDS[job % COMMANDS.len()]);
        let mut random = Random(seed() ^ (job as u64) << 32);
        for at in 1..prepared.writes {
            let chosen: Vec<_> = seconds.iter().filter(|_| random.one_in(thinning)).collect();
            let Some((killed, cut_off)) = (!chosen.is_empty()).then(|| prepared.killed(at)) else { continue };
            let mut is_advice_followed = false;
            for second in chosen.into_iter().map(|what| Step::plain(what)) {
                let mut sim = cut_off.clone();
                let is_refused = sim.step(second).is_err() && !sim.session.has_changed_the_host;
                // A command that leaves the other's task alone may still have changed what that task is allowed to do.
                let record = sim.api.get(crate::observed::Kind::ConfigMap, "ctl-record");
                let has_task = record.is_some_and(|record| {
                    record.body["data"]["record.json"].as_str().is_some_and(|text| text.contains(r#""task""#))
                });
                let again =
                    (!is_refused && has_task && second.what.contains("protect")).then_some(Step::plain(prepared.line));
                again.iter().for_each(|step| drop(sim.step(*step)));
                // Every refusal leaves the same state.
                if !(is_refused && std::mem::replace(&mut is_advice_followed, true)) {
                    sim.follow_the_advice();
                }
                tally.add(&sim, || prepared.with(&Vec::from_iter([killed, second].into_iter().chain(again))));
            }
        }
    });
}

fn random_history(random: &mut Random) -> History {
    let mut steps = Vec::new();
    for _ in 0..6 + random.below(4) {
        if random.one_in(3) {
            steps.push(Step::plain(random.pick(FAULTS)));
        }
        let earlier = steps.iter().rfind(|step| !FAULTS.contains(&step.what)).map(|step| step.what);
        // A user whose command was cut off often takes it back, or tries another value.
        let subject = |line: &'static str| line.split(['=', '1']).next();
        let related = Vec::from_iter(
            COMMANDS
                .iter()
                .copied()
                .filter(|(_, line)| earlier.is_some_and(|earlier| subject(earlier) == subject(line))),
        );
        let choices = if related.len() > 1 && random.one_in(3) { &related } else { COMMANDS };
        let (before, line) = random.pick(choices);
        let before = if random.one_in(3) { before } else { &[] };
        let line = if random.one_in(8) { earlier.unwrap_or("backup FILE") } else { line };
        for what in before.iter().chain([&line]) {
            let (is_killed, is_rough) = (random.one_in(2) && *what == line, random.one_in(2) && *what == line);
            let most = random.pick(&[5, 15, 45]);
            steps.push(Step {
                what,
                kill_at: is_killed.then(|| 1 + random.below(most)),
                seed: is_rough.then(|| random.next() % 10_000),
            });
        }
    }
    History { start: random.pick(&STARTS), steps }
}

fn random_histories(name: &str, count: usize) {
    thread_local!(static INSTALLED: [Sim; STARTS.len()] = STARTS.map(Start::install));
    Tally::run(name, count, |job, tally| {
        let history = random_history(&mut Random(seed() ^ (job as u64) << 32));
        let start = INSTALLED.with(|all| all[STARTS.iter().position(|start| *start == history.start).unwrap()].clone());
        tally.add(&history.play(start), || history.clone());
    });
}

#[test]
fn the_same_command_finishes_after_a_kill_at_any_write() {
    every_kill_point("every kill point", 1);
}

#[test]
fn a_sample_of_commands_after_an_unfinished_one() {
    pairs("a sample of pairs", &[STARTS[0], STARTS[5]], 600, |_| true);
}

#[test]
fn a_sample_of_random_histories() {
    random_histories("a sample of random histories", 100);
}

#[test]
#[ignore = "runs with --all"]
fn every_kill_point_of_every_plane() {
    every_kill_point("every kill point of every plane", STARTS.len());
}

#[test]
#[ignore = "runs with --all"]
fn every_command_after_every_unfinished_one() {
    // Such as 2/6, for the second of six parts.
    let share = std::env::var("CTL_TEST_SHARE").unwrap_or("1/1".into());
    let [nth, of] = [0, 1].map(|at| share.split('/').nth(at).unwrap().parse::<usize>().unwrap());
    pairs(&format!("all pairs, part {share}"), &STARTS[..1], 1, |job| job % of + 1 == nth);
}

#[test]
#[ignore = "runs with --all"]
fn many_random_histories() {
    random_histories(
        "random histories",
        std::env::var("CTL_TEST_HISTORIES").map_or(10_000, |count| count.parse().unwrap()),
    );
}
