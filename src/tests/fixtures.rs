//! What the first release stored is still read as it was meant, and written as it was.
//! The expected values take nothing from today's defaults or constructors.

use std::{collections::BTreeMap, fs};

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{
    format::*,
    observed::*,
    spec::{
        Certificates, Components, Etcd, ExternalEtcd, HumanDuration, Images, Karmada, Policy, Port, Profile,
        PullPolicy, Retention, Security, Service, ServiceType, Settings, Size, Spec, StorageMode, Version,
        skew::LastRunVersions,
    },
};

const RAN: LastRunVersions =
    LastRunVersions { etcd: Some(Version::new(3, 5, 16)), kubernetes: Some(Version::new(1, 34, 3)), karmada: None };
const NO_VERSIONS: LastRunVersions = LastRunVersions { etcd: None, kubernetes: None, karmada: None };

/// The claims of the plane that most of the records are of: its first three, and two replacements.
const CLAIM_0: &str = "6e4640ed-a243-4864-b5cf-398af567ebce";
const CLAIM_1: &str = "1876d8a6-7f6f-40ef-8ea9-a1f08a0cd489";
const CLAIM_2: &str = "e4d5edce-463f-4d9b-a8ad-62ec7aadace5";
const NEW_CLAIM_1: &str = "8bf34eba-70af-405a-9c21-2d629fa75ea0";
const NEW_CLAIM_2: &str = "2bc64234-33ba-49b1-ab64-b37e608a9b02";

fn fixture(name: &str) -> String {
    fs::read_to_string(format!("{}/tests/fixtures/format-1/{name}.json", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

#[track_caller]
fn assert_record(name: &str, expected: Record) {
    let text = fixture(name);
    let labels = json!({
        "app.kubernetes.io/component": "record", "app.kubernetes.io/managed-by": "ctl", "ctl.internal/plane-id": expected.id.0,
    });
    let stored = json!({
        "apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "ctl-record", "labels": labels}, "data": {"record.json": text},
    });
    let record =
        Record::read(&Object::new(Kind::ConfigMap, stored.clone()).unwrap()).unwrap().expect("it reads as no record");
    assert_eq!(record, expected);
    assert_eq!(record.to_object(), stored);
}

#[track_caller]
fn assert_stamp(name: &str, expected: VolumeMetadata) {
    let text = fixture(name);
    assert_eq!(serde_json::from_str::<VolumeMetadata>(&text).unwrap(), expected);
    assert_eq!(json!(expected), serde_json::from_str::<Value>(&text).unwrap());
    let claim = Object::new(Kind::Claim, json!({"metadata": {"annotations": {"ctl.internal/stamp": text}}})).unwrap();
    assert_eq!(Claim::from(&claim).metadata, Some(expected));
}

fn parsed<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

fn pair(key: &str, value: &str) -> BTreeMap<String, String> {
    [(key.to_owned(), value.to_owned())].into()
}

fn replicas(replicas: u32) -> Settings {
    Settings {
        image: None,
        replicas,
        extra_args: [].into(),
        extra_env: Vec::new(),
        extra_volumes: Vec::new(),
        extra_containers: Vec::new(),
        extra_mounts: vec![],
        resources: None,
        node_selector: [].into(),
        tolerations: vec![],
        affinity: None,
        topology_spread_constraints: vec![],
        priority_class_name: None,
        labels: [].into(),
        annotations: [].into(),
    }
}

fn components(etcd: Settings, api_server: Settings) -> Components {
    Components(
        [("etcd".into(), etcd), ("apiserver".into(), api_server), ("kube-controller-manager".into(), replicas(1))]
            .into(),
    )
}

/// That of `record.json` and of the backup.
pub fn plain_spec() -> Spec {
    Spec {
        metadata: Default::default(),
        snapshots: Default::default(),
        encryption: None,
        oidc: None,
        audit: None,
        network_policy: false,
        workers: None,
        route: None,
        failure_tolerance: crate::spec::FailureTolerance::None,
        profile: Profile::Kubernetes,
        protect: false,
        kubernetes_version: Version::new(1, 34, 3),
        service_cidr: "10.96.0.0/12".parse().unwrap(),
        token_issuer: "https://kubernetes.default.svc.cluster.local".into(),
        karmada: None,
        etcd: Etcd {
            version: Version::new(3, 5, 16),
            pvc_delete_policy: Policy { when_deleted: Retention::Retain, when_scaled: Retention::Retain },
            storage_mode: StorageMode::Pvc,
            pvc_size: Size(5 << 30),
            storage_class: None,
            quota: Size(2 << 30),
            key_prefix: "/registry".into(),
            external: None,
        },
        images: Images {
            restic: None,
            kube_proxy: None,
            core_dns: None,
            registry: None,
            kube_registry: None,
            pull_policy: PullPolicy::IfNotPresent,
            pull_secrets: vec![],
            helper: None,
        },
        service: Service {
            kind: ServiceType::ClusterIp,
            port: Port::Auto,
            advertise_address: None,
            annotations: [].into(),
        },
        certificates: Certificates {
            external_dns: vec![],
            external_ips: vec![],
            validity: HumanDuration::days(365),
            ca_cert_file: None,
            ca_key_file: None,
        },
        security: Security { run_as_user: None, fs_group: None, se_linux_level: None },
        components: components(replicas(1), replicas(1)),
    }
}

fn node_port_spec(members: u32) -> Spec {
    let mut spec = Spec { components: components(replicas(members), replicas(1)), ..plain_spec() };
    spec.service.kind = ServiceType::NodePort;
    spec
}

fn full_spec(members: u32) -> Spec {
    let term = json!({"matchExpressions": [{"key": "kubernetes.io/os", "operator": "Exists"}]});
    let api_server = Settings {
        image: Some("registry.k8s.io/kube-apiserver:v1.33.4".into()),
        replicas: 1,
        extra_args: [("event-ttl".into(), "2h".into())].into(),
        extra_env: Vec::new(),
        extra_volumes: Vec::new(),
        extra_containers: Vec::new(),
        extra_mounts: parsed(json!([
            {"mountPath": "/etc/extra/secret", "secret": "extra"},
            {"mountPath": "/etc/extra/config", "configMap": "extra"},
        ])),
        resources: parsed(json!({"limits": {"memory": "1Gi"}, "requests": {"cpu": "50m", "memory": "256Mi"}})),
        node_selector: pair("kubernetes.io/os", "linux"),
        tolerations: parsed(
            json!([{"key": "dedicated", "operator": "Equal", "value": "planes", "effect": "NoSchedule"}]),
        ),
        affinity: parsed(
            json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}),
        ),
        topology_spread_constraints: parsed(
            json!([{"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway"}]),
        ),
        priority_class_name: Some("system-cluster-critical".into()),
        labels: pair("team", "a"),
        annotations: pair("example.com/note", "kept"),
    };
    assert!(api_server.extra_mounts[0].secret.is_some() && api_server.extra_mounts[1].config_map.is_some());
    Spec {
        metadata: Default::default(),
        snapshots: Default::default(),
        encryption: None,
        oidc: None,
        audit: None,
        network_policy: false,
        workers: None,
        route: None,
        failure_tolerance: crate::spec::FailureTolerance::None,
        profile: Profile::Kubernetes,
        protect: true,
        kubernetes_version: Version::new(1, 33, 4),
        service_cidr: "10.112.0.0/16".parse().unwrap(),
        token_issuer: "https://issuer.example.com".into(),
        karmada: None,
        etcd: Etcd {
            version: Version::new(3, 5, 16),
            pvc_delete_policy: Policy { when_deleted: Retention::Delete, when_scaled: Retention::Retain },
            storage_mode: StorageMode::Pvc,
            pvc_size: Size(3 << 30),
            storage_class: Some("standard".into()),
            quota: Size(1 << 30),
            key_prefix: "/fixture".into(),
            external: None,
        },
        images: Images {
            restic: None,
            kube_proxy: None,
            core_dns: None,
            registry: None,
            kube_registry: Some("registry.k8s.io".into()),
            pull_policy: PullPolicy::Never,
            pull_secrets: vec!["pull".into()],
            helper: Some("busybox:1.35.0".into()),
        },
        service: Service {
            kind: ServiceType::NodePort,
            port: Port::Auto,
            advertise_address: Some("api.example.com".into()),
            annotations: pair("example.com/team", "platform"),
        },
        certificates: Certificates {
            external_dns: vec!["plane.example.com".into()],
            external_ips: vec![[192, 0, 2, 7].into()],
            validity: HumanDuration::days(90),
            ca_cert_file: None,
            ca_key_file: None,
        },
        security: Security { run_as_user: Some(1000), fs_group: Some(2000), se_linux_level: None },
        components: components(
            Settings { extra_args: [("snapshot-count".into(), "5000".into())].into(), ..replicas(members) },
            api_server,
        ),
    }
}

fn members(all: &[(MemberState, u32, Option<&str>)]) -> BTreeMap<Ordinal, Member> {
    let member = |&(state, generation, store): &(MemberState, u32, Option<&str>)| Member {
        state,
        generation: DataGeneration(generation),
        storage_uid: store.map(|uid| Uid(uid.into())),
    };
    (0..).map(Ordinal).zip(all.iter().map(member)).collect()
}

fn voter(generation: u32, claim: &str) -> (MemberState, u32, Option<&str>) {
    (MemberState::Voting, generation, Some(claim))
}

/// The testbed names a volume after its claim's UID.
fn to_delete(uid: &str, claim: &str) -> (Uid, ClaimToDelete) {
    (Uid(uid.into()), ClaimToDelete { claim: claim.into(), volume: Some(format!("pvc-{uid}")) })
}

fn assigned(node_port: u16, cluster_ip: &str) -> Assigned {
    Assigned { node_port: Some(node_port), address: Some("10.77.1.2".into()), cluster_ip: Some(cluster_ip.into()) }
}

fn bare(id: &str, phase: Phase) -> Record {
    Record {
        optional_kinds: Default::default(),
        encryption: None,
        rotation: None,
        retiring: Default::default(),
        volume_moves: Vec::new(),
        needs_restart: false,
        migration: None,
        history: History::default(),
        format: 1,
        id: PlaneId(id.into()),
        installer: Installer::Ctl,
        phase,
        applied: None,
        target: None,
        last_run: NO_VERSIONS,
        assigned: Assigned { node_port: None, address: None, cluster_ip: None },
        cluster_id: None,
        last_generation: DataGeneration(1),
        bootstrap_generation: DataGeneration(1),
        revision_floor: 0,
        members: [].into(),
        certificate_generation: 0,
        to_delete: [].into(),
        controllers_paused: false,
        task: None,
        origin: None,
        predecessor: None,
    }
}

fn ready() -> Record {
    Record {
        applied: Some(node_port_spec(3)),
        last_run: RAN,
        assigned: assigned(31116, "10.96.37.92"),
        cluster_id: Some("6e30f9253e359e0c".into()),
        last_generation: DataGeneration(3),
        members: members(&[voter(1, CLAIM_0), voter(2, CLAIM_1), voter(3, CLAIM_2)]),
        certificate_generation: 1,
        ..bare("60c9ee405c71", Phase::Ready)
    }
}

fn changing() -> Record {
    Record { phase: Phase::Changing, target: Some(node_port_spec(3)), ..ready() }
}

fn retained() -> Record {
    Record {
        phase: Phase::Retained,
        cluster_id: Some("c21da84d4b851331".into()),
        last_generation: DataGeneration(11),
        revision_floor: 2_000_000_341,
        members: members(&[voter(10, CLAIM_0), voter(9, NEW_CLAIM_1), voter(11, NEW_CLAIM_2)]),
        ..ready()
    }
}

#[test]
fn an_install_with_many_settings() {
    let expected = Record {
        target: Some(full_spec(3)),
        members: members(&[(MemberState::Bootstrapping, 1, None); 3]),
        ..bare("3d0a7df69909", Phase::Installing)
    };
    assert_record("record-installing", expected);
}

#[test]
fn a_ready_plane() {
    assert_record("record-ready", ready());
}

#[test]
fn a_replacement() {
    let expected = Record {
        last_generation: DataGeneration(4),
        members: members(&[voter(1, CLAIM_0), (MemberState::Joining, 4, None), voter(3, CLAIM_2)]),
        to_delete: [to_delete(CLAIM_1, "etcd-data-etcd-1")].into(),
        task: Some(Task::Replace { ordinal: Ordinal(1), detach: None }),
        ..changing()
    };
    assert_record("record-replace", expected);
}

#[test]
fn a_replacement_that_sets_the_volume_aside() {
    let detach = VolumeMove {
        begun: false,
        from: Uid(CLAIM_2.into()),
        to: "etcd-data-etcd-2-detached-e4d5edce".into(),
        volume: format!("pvc-{CLAIM_2}"),
        reclaim: Reclaim::Delete,
    };
    let expected = Record {
        last_generation: DataGeneration(4),
        members: members(&[voter(1, CLAIM_0), voter(4, NEW_CLAIM_1), (MemberState::Leaving, 3, Some(CLAIM_2))]),
        to_delete: [to_delete(CLAIM_2, "etcd-data-etcd-2")].into(),
        task: Some(Task::Replace { ordinal: Ordinal(2), detach: Some(detach) }),
        ..changing()
    };
    assert_record("record-replace-aside", expected);
}

#[test]
fn a_recovery_from_a_members_folder() {
    let restore = RestoreTask {
        source: Source::Folder(DataGeneration(7)),
        ordinal: Ordinal(1),
        generation: DataGeneration(9),
        bump: 1_000_000_000,
        last_run: RAN,
        loaded: true,
    };
    let expected = Record {
        cluster_id: None,
        last_generation: DataGeneration(9),
        revision_floor: 2_000_000_341,
        members: members(&[(MemberState::Vacant, 9, None), voter(9, NEW_CLAIM_1)]),
        task: Some(Task::Restore(restore)),
        ..changing()
    };
    assert_record("record-recover", expected);
}

#[test]
fn a_deinit_that_owes_a_backup() {
    let task = Some(Task::Backup { path: "/tmp/last.tar".into() });
    assert_record("record-retaining", Record { phase: Phase::Retaining, task, ..retained() });
}

#[test]
fn a_retained_plane() {
    let expected = Record {
        applied: Some(plain_spec()),
        last_run: RAN,
        assigned: Assigned { node_port: None, address: None, cluster_ip: Some("10.96.61.42".into()) },
        cluster_id: Some("4322afb28533258c".into()),
        members: members(&[voter(1, "129bd086-81f1-4786-8285-9479c44ba2d5")]),
        ..bare("f3266f5d0ee8", Phase::Retained)
    };
    assert_record("record", expected);
}

#[test]
fn an_install_from_a_backup_beside_retained_data() {
    let snapshot = "a79e46cc4f1cc3c5cff61800b579efdf4f9daca2ebbbf3700520caef8f74b29d";
    let restore = RestoreTask {
        source: Source::Snapshot(snapshot.into()),
        ordinal: Ordinal(0),
        generation: DataGeneration(1),
        bump: 1_000_000_000,
        last_run: RAN,
        loaded: false,
    };
    let expected = Record {
        target: Some(node_port_spec(1)),
        bootstrap_generation: DataGeneration(0),
        revision_floor: 3_000_000_384,
        task: Some(Task::Restore(restore)),
        origin: Some(Origin { id: PlaneId("60c9ee405c71".into()), snapshot: snapshot.into() }),
        predecessor: Some(Box::new(retained())),
        ..bare("fa6ab53c454d", Phase::Installing)
    };
    assert_record("record-from-backup", expected);
}

#[test]
fn a_deleting_deinit() {
    let claim = "501a337e-bca9-4855-9f68-4a636e2091d9";
    let expected = Record {
        applied: Some(Spec { protect: false, ..full_spec(1) }),
        last_run: LastRunVersions { kubernetes: Some(Version::new(1, 33, 4)), ..RAN },
        assigned: assigned(32730, "10.96.231.119"),
        cluster_id: Some("27069c882830a607".into()),
        members: members(&[voter(1, claim)]),
        to_delete: [
            to_delete(claim, "etcd-data-etcd-0"),
            to_delete("e227b321-1156-48f7-bb6d-6f363000440e", "etcd-data-etcd-1"),
            to_delete("6e125443-3474-42fd-81c0-5aa08ce83890", "etcd-data-etcd-2"),
        ]
        .into(),
        ..bare("3d0a7df69909", Phase::Purging)
    };
    assert_record("record-purging", expected);
}

#[test]
fn what_no_plane_on_the_testbed_had() {
    let karmada = |minor| Some(Karmada { version: Version::new(1, minor, 2), ..Karmada::default() });
    let mut applied = Spec { profile: Profile::Karmada, karmada: karmada(17), ..plain_spec() };
    for name in ["aggregated-apiserver", "controller-manager", "scheduler", "webhook"] {
        applied.components.0.insert(format!("karmada-{name}"), replicas(2));
    }
    applied.etcd.storage_mode = StorageMode::EmptyDir;
    applied.etcd.pvc_delete_policy = Policy { when_deleted: Retention::Delete, when_scaled: Retention::Delete };
    (applied.images.registry, applied.images.pull_policy) = (Some("mirror.example.com".into()), PullPolicy::Always);
    (applied.service.kind, applied.service.port) = (ServiceType::LoadBalancer, Port::Number(443));
    let mut target = Spec { karmada: karmada(18), ..applied.clone() };
    let servers = vec!["https://etcd.example.com:2379".into()];
    target.etcd.external = Some(ExternalEtcd { servers, ca_file: None, cert_file: None, key_file: None });
    let expected = Record {
        installer: Installer::Karmadactl,
        applied: Some(applied),
        target: Some(target),
        last_run: LastRunVersions { karmada: Some(Version::new(1, 17, 2)), ..RAN },
        to_delete: [(Uid(CLAIM_0.into()), ClaimToDelete { claim: "etcd-data-etcd-0".into(), volume: None })].into(),
        controllers_paused: true,
        ..bare("0123456789ab", Phase::Changing)
    };
    assert_record("record-serialized", expected);
}

#[test]
fn a_members_stamp() {
    let expected = VolumeMetadata {
        encryption_keys: Default::default(),
        format: 1,
        id: PlaneId("60c9ee405c71".into()),
        namespace: "formats-fixtures".into(),
        ordinal: Ordinal(1),
        generations: vec![DataGeneration(4), DataGeneration(7), DataGeneration(9)],
        current: true,
        members: 2,
        cluster_id: None,
        last_run: RAN,
        protected: false,
        profile: Profile::Kubernetes,
        service_cidr: "10.96.0.0/12".parse().unwrap(),
        token_issuer: "https://kubernetes.default.svc.cluster.local".into(),
        key_prefix: "/registry".into(),
    };
    assert_stamp("stamp-current", expected);
}

#[test]
fn a_retired_members_stamp() {
    let expected = VolumeMetadata {
        encryption_keys: Default::default(),
        format: 1,
        id: PlaneId("3d0a7df69909".into()),
        namespace: "formats-fixtures".into(),
        ordinal: Ordinal(2),
        generations: vec![DataGeneration(1)],
        current: false,
        members: 3,
        cluster_id: Some("27069c882830a607".into()),
        last_run: LastRunVersions { kubernetes: Some(Version::new(1, 33, 4)), ..RAN },
        protected: true,
        profile: Profile::Kubernetes,
        service_cidr: "10.112.0.0/16".parse().unwrap(),
        token_issuer: "https://issuer.example.com".into(),
        key_prefix: "/fixture".into(),
    };
    assert_stamp("stamp-retired", expected);
}
