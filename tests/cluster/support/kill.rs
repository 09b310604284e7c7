//! Kills `ctl` as soon as a chosen write has reached the host.

use std::sync::{Arc, OnceLock};

use rustix::process::{Pid, Signal, kill_process};

use super::{
    Plane,
    proxy::{Proxy, Request, Treatment},
};
use crate::binary::Ran;

/// Says whether the command made an `nth` write. If not, it has run to its end.
pub fn kill_at(plane: &Plane, line: &str, nth: usize) -> bool {
    let mut writes = 0;
    println!("to be killed at write {nth}:");
    kill(plane, line, move |_| {
        writes += 1;
        writes == nth
    })
}

/// At the first write whose method, path and body together hold all of `parts`. There must be one.
#[track_caller]
pub fn kill_after(plane: &Plane, line: &str, parts: &'static [&str]) {
    let is_it = move |request: &Request| {
        let whole = format!("{} {} {}", request.method, request.path, request.body.replace('\\', ""));
        parts.iter().all(|part| whole.contains(part))
    };
    assert!(kill(plane, line, is_it), "ctl {line} made no write with {parts:?}");
}

fn kill(plane: &Plane, line: &str, mut is_last: impl FnMut(&Request) -> bool + Send + 'static) -> bool {
    let process = Arc::new(OnceLock::<Pid>::new());
    let (victim, mut killed) = (process.clone(), false);
    let proxy = Proxy::start(plane, move |request| match request.is_write() {
        true if killed => Treatment::Silence,
        true if is_last(request) => {
            killed = true;
            let victim = victim.clone();
            Treatment::LoseReply(Box::new(move || kill_process(*victim.wait(), Signal::KILL).unwrap()))
        }
        _ => Treatment::Pass,
    });
    let child = proxy.command(plane, line).spawn().unwrap();
    process.set(Pid::from_child(&child)).unwrap();
    let ran = Ran::from(child.wait_with_output().unwrap());
    println!("$ ctl {line}\n{ran}");
    if ran.code.is_some() {
        ran.ok();
        return false;
    }
    // It would lapse by itself, which `faults` shows.
    let _ = plane.host.try_kubectl(
        &format!("delete --raw /apis/coordination.k8s.io/v1/namespaces/{}/leases/ctl-lock", plane.namespace),
        "",
    );
    true
}
