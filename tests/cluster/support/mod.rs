mod host;
mod plane;
mod writer;

use std::time::{Duration, Instant};

pub use self::{host::*, plane::Plane, writer::Writer};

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
