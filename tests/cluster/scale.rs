//! A big host, and what earlier releases stored.

use std::{
    fs,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use futures::{StreamExt, stream};
use serde_json::{Value, json};

use crate::{
    binary::{self, Ran},
    support::{
        Host, Plane, on_crowded, on_new,
        proxy::{Proxy, Treatment},
    },
};

const RECORD: &str = include_str!("../fixtures/format-1/record.json");

fn create_all(host: &Host, objects: impl Iterator<Item = (String, Value)>) {
    let kubeconfig = kube::config::Kubeconfig::read_from(&host.kubeconfig).unwrap();
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await.unwrap();
        config.proxy_url = None;
        let client = kube::Client::try_from(config).unwrap();
        let create = async |(path, object): (String, Value)| {
            let request = http::Request::post(path)
                .header("content-type", "application/json")
                .body(object.to_string().into_bytes())
                .unwrap();
            client.request_text(request).await.unwrap();
        };
        stream::iter(objects).for_each_concurrent(16, create).await;
    });
}

fn record_object(text: &str) -> Value {
    let id = serde_json::from_str::<Value>(text).unwrap()["id"].clone();
    let labels = json!({"ctl.internal/plane-id": id, "app.kubernetes.io/component": "record", "app.kubernetes.io/managed-by": "ctl"});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "ctl-record", "labels": labels}, "data": {"record.json": text}})
}

/// Gives the number of requests, and the most memory in kB that was the process's own and not its binary's.
fn cost(plane: &Plane, line: &str) -> (usize, u64) {
    let requests = Arc::new(AtomicUsize::new(0));
    let count = requests.clone();
    let proxy = Proxy::start(plane, move |_| {
        count.fetch_add(1, Ordering::Relaxed);
        Treatment::Pass
    });
    let child = proxy.command(plane, line).spawn().unwrap();
    let status = format!("/proc/{}/status", child.id());
    let sample = move || {
        fs::read_to_string(&status)
            .ok()?
            .lines()
            .find_map(|line| line.strip_prefix("RssAnon:")?.trim().strip_suffix(" kB")?.parse::<u64>().ok())
    };
    let sampler = std::thread::spawn(move || {
        std::iter::from_fn(sample).inspect(|_| std::thread::sleep(std::time::Duration::from_millis(5))).max().unwrap()
    });
    Ran::from(child.wait_with_output().unwrap()).ok();
    let cost = (requests.load(Ordering::Relaxed), sampler.join().unwrap());
    println!("ctl {line}: {} requests, {} kB", cost.0, cost.1);
    cost
}

#[test]
#[ignore = "runs with --all"]
fn other_peoples_objects_cost_nothing_on_crowded() {
    let host = on_crowded();
    let (plane, elsewhere) = (Plane::install(host, "--etcd-pvc-delete-policy Delete"), Plane::in_namespace(host));
    let measure = || ["status", "deinit --dry-run"].map(|line| cost(&plane, line));
    let empty = measure();

    let storage = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": "late-binding", "resources": {"requests": {"storage": "1Mi"}}});
    let foreign = (0..5000).flat_map(|number| {
        let (root, metadata) = (
            format!("/api/v1/namespaces/{}", [&plane, &elsewhere][number % 2].namespace),
            json!({"name": format!("etcd-data-{number}")}),
        );
        [
            (format!("{root}/persistentvolumeclaims"), json!({"metadata": metadata, "spec": storage})),
            (format!("{root}/secrets"), json!({"metadata": metadata, "stringData": {"key": "x".repeat(2000)}})),
        ]
    });
    create_all(host, foreign);
    for ((before, _), (requests, memory)) in empty.into_iter().zip(measure()) {
        assert!(requests <= before && memory < 25_000);
    }
    // How often a real run looks while it waits depends on the clock, so its reads are checked by their shape.
    let start = host.audit_length();
    assert!(cost(&plane, "deinit --yes").1 < 25_000);
    for entry in host.audit(start, "ctl/") {
        let uri = entry["requestURI"].as_str().unwrap();
        assert!(!["list", "watch"].contains(&entry["verb"].as_str().unwrap()) || uri.contains("Selector="), "{uri}");
    }
    assert_eq!(plane.kubectl("get pvc -o name").lines().count(), 2500);

    create_all(
        host,
        (0..500).map(|number| ("/api/v1/namespaces".into(), json!({"metadata": {"name": format!("many-{number}")}}))),
    );
    create_all(
        host,
        (0..500).map(|number| (format!("/api/v1/namespaces/many-{number}/configmaps"), record_object(RECORD))),
    );
    assert_eq!(plane.ctl("list -A -o json").ok().json()["planes"].as_array().unwrap().len(), 500);
    let (requests, memory) = cost(&plane, "list -A");
    assert!(requests < 15 && memory < 25_000);

    // Each of these planes is retained, and so due.
    let id = record_object(RECORD)["metadata"]["labels"]["ctl.internal/plane-id"].take();
    let claim =
        json!({"metadata": {"name": "etcd-data-etcd-0", "labels": {"ctl.internal/plane-id": id}}, "spec": storage});
    let prune = [0..20, 20..200].map(|numbers| {
        let all = numbers.end;
        create_all(
            host,
            numbers.map(|number| (format!("/api/v1/namespaces/many-{number}/persistentvolumeclaims"), claim.clone())),
        );
        assert_eq!(
            plane.ctl("volumes prune -A --dry-run -o json").ok().json()["volumes"].as_array().unwrap().len(),
            all
        );
        cost(&plane, "volumes prune -A --dry-run").0
    });

    assert!(prune[0] == prune[1] && prune[0] < 15, "{prune:?}");
}

#[test]
fn the_first_formats_open_and_newer_ones_are_left_alone() {
    let (plane, future) = (Plane::in_namespace(on_new()), Plane::in_namespace(on_new()));
    plane.create(record_object(RECORD));
    assert_eq!(plane.ctl("status -o json").exits(6).json()["phase"], "retained");
    let stored: Value = serde_json::from_str(RECORD).unwrap();
    assert_eq!(plane.ctl("config show -o json").ok().json()["config"]["etcd"], stored["applied"]["etcd"]);

    let packed = flate2::read::GzDecoder::new(&include_bytes!("../fixtures/format-1/backup.tar.gz")[..]);
    std::io::copy(&mut { packed }, &mut fs::File::create(plane.file("backup.tar")).unwrap()).unwrap();
    // It is of that very plane, whose claims and keys are gone. Its etcd image is one that the testbed always has.
    binary::run(&mut plane.command("restore backup.tar --yes")).ok();
    plane.assert_serves(1);

    future.create(record_object(&RECORD.replace("\"format\": 1", "\"format\": 9")));
    for line in ["init --yes", "upgrade --protect --yes", "deinit --yes --etcd-pvc-delete-policy Delete", "status"] {
        future.without_writes(line).exits(3).says("use a newer ctl");
    }
    future.ctl("list").ok().says("has format 9");
}
