//! A client that writes ten times a second through the plane's node port, and remembers what was acknowledged.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread::JoinHandle,
    time::Duration,
};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client, Config, config::Kubeconfig};
use serde_json::json;

use super::Plane;

pub struct Writer {
    stop: Arc<AtomicBool>,
    thread: JoinHandle<Tally>,
}

#[derive(Default)]
pub struct Tally {
    acknowledged: BTreeSet<String>,
    pub most_failures_in_a_row: usize,
}

impl Writer {
    pub fn start(plane: &Plane, name: &'static str) -> Self {
        let kubeconfig = Kubeconfig::from_yaml(&plane.ctl("kubeconfig").ok().stdout).unwrap();
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = stop.clone();
        let write = async move {
            let mut config = Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await.unwrap();
            (config.proxy_url, config.default_retry) = (None, false);
            let connect = || Api::<ConfigMap>::namespaced(Client::try_from(config.clone()).unwrap(), "default");
            let mut api = connect();
            let (mut tally, mut in_a_row) = (Tally::default(), 0);
            let mut tick = tokio::time::interval(Duration::from_millis(100));
            tick.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
            for number in (0..).take_while(|_| !stopped.load(Ordering::Relaxed)) {
                tick.tick().await;
                let name = format!("{name}-{number}");
                let object = serde_json::from_value(json!({"metadata": {"name": name}})).unwrap();
                match tokio::time::timeout(Duration::from_secs(10), api.create(&Default::default(), &object)).await {
                    Ok(Ok(_)) => in_a_row = usize::from(!tally.acknowledged.insert(name)),
                    failure => {
                        println!(
                            "write {name} failed: {}",
                            format!("{failure:?}").chars().take(300).collect::<String>()
                        );
                        (api, in_a_row) = (connect(), in_a_row + 1);
                    }
                }
                tally.most_failures_in_a_row = tally.most_failures_in_a_row.max(in_a_row);
            }
            tally
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        Self { stop, thread: std::thread::spawn(move || runtime.block_on(write)) }
    }

    /// Checks that every acknowledged write is there.
    pub fn finish(self, plane: &Plane) -> Tally {
        self.stop.store(true, Ordering::Relaxed);
        let tally = self.thread.join().unwrap();
        let listed = plane.command("connect -- kubectl get configmaps -o name").output().unwrap();
        let present: BTreeSet<String> =
            String::from_utf8(listed.stdout).unwrap().lines().map(|line| line.replace("configmap/", "")).collect();
        assert!(tally.acknowledged.len() > 20, "only {} writes were acknowledged", tally.acknowledged.len());
        assert_eq!(
            tally.acknowledged.difference(&present).collect::<Vec<_>>(),
            [] as [&String; 0],
            "acknowledged writes were lost"
        );
        println!(
            "{} writes acknowledged, at most {} failures in a row",
            tally.acknowledged.len(),
            tally.most_failures_in_a_row
        );
        tally
    }
}
