pub mod examples;
mod host;
mod kill;
mod machine;
mod nodes;
mod plane;
pub mod proxy;
mod server;
mod store;
mod terminal;
mod writer;

use std::time::{Duration, Instant};

pub use self::{
    host::*,
    kill::{kill_after, kill_at},
    machine::Machine,
    nodes::Nodes,
    plane::Plane,
    server::Server,
    store::Store,
    terminal::answer,
    writer::Writer,
};

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(180);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(300));
    }
}

/// Makes a test for each host of a function that takes one. Those after `;` run only with `--all`.
#[macro_export]
macro_rules! on_hosts {
    ($test:ident: $($always:ident),* ; $($more:ident),*) => {
        mod $test {
            $(#[test] fn $always() { super::$test($crate::support::$always()) })*
            $(#[test] #[ignore = "runs with --all"] fn $more() { super::$test($crate::support::$more()) })*
        }
    };
}

/// `scripts/test` takes it from the commit, so that each commit tries other faults and a run can be repeated.
pub fn seed() -> u64 {
    let seed = std::env::var("CTL_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    println!("CTL_TEST_SEED={seed}");
    seed
}
