//! Keeps the model honest. Each scenario is written once against `World`, and after every step the testbed
//! must come to rest with the same claims, owners, volumes, pods and members as the model.

use std::{collections::BTreeMap, process::Command, sync::Arc, time::Duration};

use serde_json::json;

use super::{Sim, commands::Line};
use crate::{
    engine::{self, Read, World},
    format::{Keys, Ordinal, PlaneId, Reclaim, Record, Scope},
    observed::{Depth, Kind, Object, Observed},
    operation::NewIdentity,
    reconcile::{Action, DeleteMode, EtcdChange, Goal, Intent, fate},
    render::{self, RenderContext, Renderer},
    spec::Size,
    world::{Cluster, host::Target},
};

const TIMEOUT: Duration = Duration::from_secs(180);

#[derive(Clone, Copy, Debug)]
enum Step {
    Ctl(&'static str),
    /// Applies etcd's StatefulSet alone, with these flags. Its pods have no configuration, and crash.
    Set(&'static str),
    Delete(Kind, &'static str, DeleteMode),
    /// These three are about the first volume.
    SetReclaim(Reclaim),
    ClaimIt(&'static str),
    Bind(&'static str),
    AddLearner,
    RemoveLearner,
}

use Step::*;

use crate::reconcile::LostNodes;

const CLAIM: &str = "etcd-data-etcd-0";
const DELETE_SET: Step = Delete(Kind::StatefulSet, "etcd", DeleteMode::Cascade);
const ORPHAN_SET: Step = Delete(Kind::StatefulSet, "etcd", DeleteMode::Orphan);
const DELETE_POD: Step = Delete(Kind::Pod, "etcd-0", DeleteMode::ShortGrace);
const DELETE_CLAIM: Step = Delete(Kind::Claim, CLAIM, DeleteMode::Cascade);

fn id() -> PlaneId {
    PlaneId("conformance".into())
}

struct Scenario<W> {
    world: W,
    takes_policy: bool,
    /// Each volume is known by the claim that first had it, and how many that claim's name had before.
    volumes: BTreeMap<String, (String, usize)>,
}

impl<W: World> Scenario<W> {
    async fn observe(&mut self) -> Observed {
        self.world.observe(Depth::Plane, Read::Fresh).await.unwrap()
    }

    async fn take(&mut self, step: Step) {
        let seen = self.observe().await;
        let first = self.volumes.iter().find(|(_, (claim, nth))| claim == CLAIM && *nth == 0);
        let volume = || seen.volume(first.unwrap().0).unwrap();
        let etcd = |change| Action::Etcd { via: Ordinal(0), change };
        let action = match step {
            Ctl(line) => {
                let identity = NewIdentity {
                    id: id(),
                    keys: Keys::generate(seen.now).unwrap(),
                    encryption_key: crate::format::EncryptionKey::generate(seen.now).unwrap(),
                };
                let proposal = engine::propose(
                    &mut self.world,
                    &Line(line).operation().unwrap(),
                    &seen,
                    identity,
                    &LostNodes::default(),
                )
                .await;
                return drop(engine::execute(&mut self.world, &proposal.unwrap(), &seen, TIMEOUT).await.unwrap());
            }
            Set(flags) => self.stateful_set(Line(flags)),
            Delete(kind, name, mode) => Action::Delete(seen.find(kind, name).unwrap().object_ref(), mode),
            SetReclaim(reclaim) => Action::set_reclaim(volume(), reclaim),
            ClaimIt(name) => {
                let claim =
                    render::claim(&id(), name, Size::gibibytes(5), Some("standard"), Some(first.unwrap().0), json!({}));
                Action::Create(claim.unwrap())
            }
            Bind(name) => Action::bind(
                volume(),
                seen.claims.iter().find(|claim| claim.name() == name).unwrap(),
                &seen.scope.namespace,
            ),
            AddLearner => etcd(EtcdChange::AddLearner(Ordinal(1))),
            RemoveLearner => etcd(EtcdChange::Remove(None, seen.etcd.peer(Ordinal(1)).unwrap().id)),
        };
        let intent = Intent {
            goal: Goal::Prune,
            initial_record: Record::new(id()),
            names_policy: false,
            lost_nodes: LostNodes::default(),
        };
        self.world.lock(&id(), &seen).await.unwrap();
        // etcd refuses changes for a few seconds after the last one.
        for _ in 0..30 {
            if self.world.perform(std::slice::from_ref(&action), &intent, &seen).await.unwrap()[0].is_ok() {
                return;
            }
            self.world.sleep(Duration::from_secs(1)).await;
        }
        panic!("{action} has failed");
    }

    fn stateful_set(&self, flags: Line<'_>) -> Action {
        let spec = flags.settings().request.resolve(None).unwrap();
        let policy =
            flags.value("--etcd-pvc-delete-policy").filter(|_| self.takes_policy).map(|_| spec.etcd.pvc_delete_policy);
        let renderer = Renderer { spec: &spec, record: &Record::new(id()), context: &RenderContext::default() };
        let mut manifest = renderer.etcd_set(spec.members(), policy).unwrap();
        // An older kubelet takes two minutes to give up on a pod that waits for a Secret.
        let pod = &mut manifest.body["spec"]["template"]["spec"];
        (pod["volumes"], pod["containers"][0]["volumeMounts"]) = (json!([]), json!([]));
        if flags.has("held") {
            manifest.body["spec"]["template"]["metadata"]["finalizers"] = json!(["example.com/hold"]);
        }
        Action::ApplyEtcdSet { manifest, replicas: spec.members(), policy }
    }

    async fn state(&mut self) -> Vec<String> {
        let seen = self.observe().await;
        for (claim, volume) in seen.claims.iter().filter_map(|claim| Some((claim.name(), claim.volume.clone()?))) {
            let earlier = self.volumes.values().filter(|(first, _)| first == claim).count();
            self.volumes.entry(volume).or_insert((claim.into(), earlier));
        }
        let describe = |object: &Object| {
            let name = object
                .name()
                .split_once("-detached")
                .map_or(object.name().into(), |(start, _)| format!("{start}-detached"));
            let owners: Vec<_> = object.owners().iter().map(|owner| &owner.kind).collect();
            let more = match object.kind {
                Kind::Claim => format!(
                    "{:?} {}",
                    object.text("/spec/volumeName").map(|name| &self.volumes[name]),
                    object.text("/status/phase") == Some("Bound")
                ),
                Kind::Pod => format!("scheduled: {}", object.text("/spec/nodeName").is_some()),
                _ => format!(
                    "{} set by ctl: {}",
                    object.body["spec"][super::api::POLICY],
                    fate::has_policy_of_ours(object)
                ),
            };
            format!("{} {name}, owned by {owners:?}, terminating: {}, {more}", object.kind, object.is_terminating())
        };
        let is_compared = |object: &&Object| {
            object.component() == "etcd" && matches!(object.kind, Kind::Claim | Kind::Pod | Kind::StatefulSet)
        };
        let volumes = seen.volumes.iter().flatten().map(|volume| {
            format!(
                "volume {:?}, {}, released: {}",
                self.volumes.get(&volume.object_ref.name),
                volume.reclaim,
                volume.released
            )
        });
        let members = seen.etcd.member_list.iter().flatten().map(|member| {
            format!("member {:?}, learner: {}, started: {}", member.ordinal, member.learner, member.started)
        });
        let mut state: Vec<_> =
            seen.objects.iter().filter(is_compared).map(describe).chain(volumes).chain(members).collect();
        state.sort();
        state
    }
}

/// Removes what a scenario leaves on the testbed, also when it fails.
struct Namespace(&'static str, String);

impl Namespace {
    fn testbed(&self, verb: &str, arguments: &str) -> String {
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/testbed/testbed"));
        String::from_utf8(command.args([verb, self.0]).args(arguments.split(' ')).output().unwrap().stdout).unwrap()
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        self.testbed("kubectl", &format!("delete namespace {} --wait=false", self.1));
        self.testbed("kubectl", &format!("-n {} delete pods --all --grace-period=1 --wait=false", self.1));
        self.testbed(
            "kubectl",
            &format!(
                r#"-n {} patch pods etcd-0 etcd-1 etcd-2 --type=merge -p {{"metadata":{{"finalizers":null}}}}"#,
                self.1
            ),
        );
    }
}

async fn agree(takes_policy: bool, steps: &[Step]) {
    let (host, version) = if takes_policy { ("test-new", "1.34.3") } else { ("test-old", "1.25.3") };
    let namespace = Namespace(host, format!("model-{}", crate::world::host::random_name().unwrap()));
    let target =
        Target { kubeconfig: Some(namespace.testbed("up", version).trim().into()), context: None, timeout: TIMEOUT };
    let host = target.connect(Arc::new(drop)).await.unwrap().within(&namespace.1);
    let scope = Scope { namespace: namespace.1.clone(), ..Scope::default() };
    let mut real = Scenario {
        world: Cluster::new(host, scope, "test", Default::default()),
        takes_policy,
        volumes: BTreeMap::new(),
    };
    let mut model = Scenario { world: Sim::default(), takes_policy, volumes: BTreeMap::new() };
    (model.world.api.takes_policy, model.world.oracle.is_off) = (takes_policy, true);

    for step in steps {
        model.take(*step).await;
        model.world.settle();
        let wanted = model.state().await;
        real.take(*step).await;
        // It has to last, or a state on the way would pass for the end.
        let (deadline, mut agreed) = (real.world.now() + TIMEOUT, 0);
        while agreed < 4 {
            let found = real.state().await;
            agreed = if found == wanted { agreed + 1 } else { 0 };
            assert!(
                found == wanted || real.world.now() < deadline,
                "after {step:?}\nthe model has {wanted:#?}\nand the testbed {found:#?}"
            );
            real.world.sleep(Duration::from_millis(300)).await;
        }
    }
}

/// Each runs with the gate on, and those with `both` also with it off.
macro_rules! scenarios {
    ($($name:ident $($both:ident)?: $steps:expr;)*) => {$(
        mod $name {
            use super::*;

            const STEPS: &[Step] = &$steps;

            #[tokio::test]
            #[ignore = "needs the testbed"]
            async fn with_the_gate_on() {
                agree(true, STEPS).await;
            }

            $(#[tokio::test]
            #[ignore = "needs the testbed"]
            async fn with_the_gate_off() {
                assert_eq!(stringify!($both), "both");
                agree(false, STEPS).await;
            })?
        }
    )*};
}

scenarios! {
    the_claims_go_with_the_set both: [Set("--etcd-pvc-delete-policy=Delete"), DELETE_SET];
    the_claims_go_with_their_pods both: [Set("--etcd-replicas=3 --etcd-pvc-delete-policy=Delete"), Set("--etcd-pvc-delete-policy=Delete")];
    an_absent_policy_reads_as_retain_and_has_no_manager: [Set(""), Set("--etcd-pvc-delete-policy=Delete"), Set("--etcd-pvc-delete-policy=Retain")];
    a_claim_of_an_earlier_scale_down_keeps_its_owner: [
        Set("--etcd-replicas=3 --etcd-pvc-delete-policy=whenDeleted=Delete"),
        Set("--etcd-pvc-delete-policy=whenDeleted=Delete"),
        Set("--etcd-pvc-delete-policy=Retain"),
        DELETE_SET,
    ];
    orphaning_strips_the_set_from_pods_and_claims: [Set("--etcd-pvc-delete-policy=Delete"), ORPHAN_SET, DELETE_POD];
    orphaning_leaves_a_departing_pod_as_an_owner: [
        Set("held --etcd-replicas=3 --etcd-pvc-delete-policy=Delete"),
        Set("held --etcd-pvc-delete-policy=Delete"),
        ORPHAN_SET,
    ];
    a_deleted_claim_lasts_as_long_as_its_pod_and_is_made_anew: [Set(""), DELETE_CLAIM, DELETE_POD];
    a_retained_volume_is_released both: [Set("--storage-class=retained"), DELETE_SET, DELETE_CLAIM];
    a_volume_moves_to_another_claim: [
        Set(""), SetReclaim(Reclaim::Retain), DELETE_SET, DELETE_CLAIM, ClaimIt("other"), Bind("other"), SetReclaim(Reclaim::Delete),
    ];
    a_learner_is_listed_before_it_starts: [Ctl("init --etcd-version=3.5.16"), AddLearner, RemoveLearner];
    members_come_and_go_on_retained_claims: [
        Ctl("init --etcd-version=3.5.16 --etcd-replicas=3"),
        Ctl("upgrade --etcd-replicas=1"),
        Ctl("upgrade --etcd-replicas=3"),
        Ctl("etcd replace 1 --keep-pvc"),
        Ctl("deinit"),
    ];
}
