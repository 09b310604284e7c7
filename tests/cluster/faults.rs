//! A flaky host, signals, and two runs at once (promises 5 and 6).

use std::{
    process::Child,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    time::Duration,
};

use proptest::{
    prelude::{Rng, RngExt},
    test_runner::{RngAlgorithm, TestRng},
};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::{
    binary::{self, Ran},
    support::{
        Plane, eventually, on_new,
        proxy::{Proxy, Treatment},
        seed,
    },
};

/// Spoils a fifth of the requests, and cuts every watch and tunnel within seconds.
fn flaky(plane: &Plane) -> (Proxy, Arc<AtomicUsize>) {
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &seed().to_le_bytes().repeat(4));
    let faults = Arc::new(AtomicUsize::new(0));
    let count = faults.clone();
    let proxy = Proxy::start(plane, move |request| {
        let roll = random.next_u32() % 25;
        count.fetch_add(usize::from(roll < 5), Ordering::Relaxed);
        match roll {
            0..3 => Treatment::Answer([429, 500, 503][roll as usize]),
            3 => Treatment::Reset,
            4 => Treatment::LoseReply(Box::new(|| ())),
            _ if request.is_stream() => Treatment::CutAfter(Duration::from_millis(random.random_range(200..6000))),
            _ => Treatment::Pass,
        }
    });
    (proxy, faults)
}

#[test]
#[ignore = "runs with --all"]
fn install_and_removal_succeed_on_a_flaky_host() {
    let plane = Plane::new(on_new());
    let (proxy, faults) = flaky(&plane);
    let ctl = |line: &str| binary::run(&mut proxy.command(&plane, line)).ok();
    ctl("init --etcd-pvc-delete-policy Delete");
    assert_eq!((plane.claims().len(), &plane.record()["lastLife"]), (1, &json!(1)));
    ctl("status");
    ctl("backup plane.tar");
    ctl("deinit --yes --purge-namespace");
    assert!(plane.host.try_kubectl(&format!("get namespace {}", plane.namespace), "").is_err());
    assert!(faults.load(Ordering::Relaxed) > 50);
}

#[test]
#[ignore = "runs with --all"]
fn changes_succeed_on_a_flaky_host_and_all_pods_may_go_at_once() {
    let plane = Plane::install(on_new(), "");
    let (proxy, _) = flaky(&plane);
    let ctl = |line: &str| binary::run(&mut proxy.command(&plane, line)).ok();
    ctl("backup plane.tar");
    ctl("restore plane.tar --yes");
    ctl("upgrade --etcd-replicas 3 --etcd-version 3.5.16 --yes");
    ctl("etcd replace 1 --keep-pvc --yes");
    ctl("etcd defrag --yes");
    plane.assert_serves(3);
    let (record, claims) = (plane.record(), plane.claims());
    assert_eq!((claims.len(), &record["lastLife"]), (4, &json!(5)));

    plane.mark("last");
    plane.kubectl("delete pods --all --grace-period=1");
    eventually("the plane to come back", || plane.status()["healthy"] == true);
    assert!(plane.has("last") && plane.record() == record && plane.claims() == claims);
    ctl("deinit --yes");
    assert_eq!(plane.claims(), claims);
}

/// An install that waits for an image for as long as it is left to.
const STALL: &str = "init --etcd-version 3.5.99 --etcd-pvc-delete-policy Delete";

fn stalled(plane: &Plane, command: &mut std::process::Command) -> Child {
    let child = command.spawn().unwrap();
    let holder = || {
        plane
            .host
            .try_kubectl(&format!("-n {} get lease ctl-lock -o jsonpath={{.spec.holderIdentity}}", plane.namespace), "")
    };
    eventually("the lock to be taken", || {
        holder().is_ok_and(|holder| holder.contains(&format!("process {},", child.id())))
    });
    eventually("etcd's pod", || !plane.uids("pods").is_empty());
    child
}

fn signalled(child: Child, signal: Signal) -> Ran {
    kill_process(Pid::from_child(&child), signal).unwrap();
    child.wait_with_output().unwrap().into()
}

#[test]
fn one_run_at_a_time() {
    let plane = Plane::new(on_new());
    for (signal, code) in [(Signal::INT, 130), (Signal::TERM, 143)] {
        let first = stalled(&plane, &mut plane.command(STALL));
        plane.ctl("deinit --yes").exits(5).says("ctl init by tester@").says(&format!("process {}", first.id()));
        signalled(first, signal).exits(code).says("run the same command again");
        assert!(plane.uids("leases").is_empty());
    }

    // The dead run's clock was far ahead, and its Lease claims to last for a day.
    signalled(stalled(&plane, &mut plane.command(STALL)), Signal::KILL);
    plane.kubectl(r#"patch lease ctl-lock --type merge -p '{"spec":{"renewTime":"2099-01-01T00:00:00.000000Z","leaseDurationSeconds":86400}}'"#);
    let heir = stalled(&plane, &mut plane.command(STALL));

    plane.kubectl(r#"patch lease ctl-lock --type merge -p '{"spec":{"holderIdentity":"a usurper"}}'"#);
    Ran::from(heir.wait_with_output().unwrap()).exits(1).says("its lock went to a usurper");
    assert_eq!(plane.get("lease ctl-lock")["spec"]["holderIdentity"], "a usurper");
}

#[test]
fn a_host_that_goes_silent_ends_the_run() {
    let plane = Plane::new(on_new());
    let silent = Arc::new(AtomicBool::new(false));
    let switch = silent.clone();
    let proxy = Proxy::start(
        &plane,
        move |_| if switch.load(Ordering::Relaxed) { Treatment::Silence } else { Treatment::Pass },
    );
    let run = stalled(&plane, &mut proxy.command(&plane, &format!("{STALL} --timeout 20s -o json")));
    silent.store(true, Ordering::Relaxed);
    let ran = Ran::from(run.wait_with_output().unwrap()).exits(1);
    assert!(["HostUnreachable", "TimedOut"].contains(&ran.json()["reason"].as_str().unwrap()), "{ran}");
    binary::run(&mut proxy.command(&plane, "status --timeout 2s")).exits(1).says("does not answer");
}

#[test]
fn a_lock_that_the_host_will_not_renew_ends_the_run_with_the_reason() {
    let plane = Plane::new(on_new());
    let proxy = Proxy::start(&plane, |request| {
        if request.method == "PUT" && request.path.contains("/leases/") {
            Treatment::Answer(403)
        } else {
            Treatment::Pass
        }
    });
    // It would run into the test's own limit if it waited for this timeout.
    let ran = binary::run(&mut proxy.command(&plane, &format!("{STALL} --timeout 1h -o json")));
    let ran = ran.exits(1).says("could not be renewed").says("403").never_says("cannot reach");
    assert_eq!(ran.json()["reason"], "LockLost");
}

/// Each goes on until it opens its first tunnel, where other patiences than the host's apply.
#[test]
fn silence_is_told_from_a_plane_that_does_not_answer() {
    let plane = Plane::install(on_new(), "");
    for (line, code) in [("status", 1), ("backup plane.tar", 1), ("connect -- true", 125)] {
        let mut silent = false;
        let proxy = Proxy::start(&plane, move |request| {
            silent |= request.path.contains("/portforward");
            if silent { Treatment::Silence } else { Treatment::Pass }
        });
        // With this timeout, the tunnels give up on the plane before the host is given up on.
        let ran = binary::run(&mut proxy.command(&plane, &format!("--timeout 14s {line}")));
        ran.exits(code).says("cannot reach http://127.0.0.1").says("once the host answers");
    }
    assert!(!plane.file("plane.tar").exists());
}
