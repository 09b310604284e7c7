//! Command lines, as operations on the model.

use std::{collections::BTreeSet, sync::LazyLock, time::Duration};

use futures::FutureExt;

use super::{Sim, api::EPOCH, world::Session};
use crate::{
    engine,
    failure::{Failure, Reason},
    format::{Destination, EncryptionKey, Keys, Ordinal, PlaneId, TokenSecret},
    observed::{Depth, Kind, Observed, Volume},
    operation::{
        Backups, NewIdentity, Operation, Settings,
        access::Access,
        deinit::Deinit,
        etcd::OldVolume,
        init::{Init, Retained},
        restore::{Authorities, FromBackup, Restore, Unreadable},
        rotate::Start,
        snapshots::{self, Owner},
        volumes::{self, Planes},
    },
    reconcile::LostNodes,
    spec::HumanDuration,
};

const TIMEOUT: Duration = Duration::from_secs(20);

/// The repository and its Secret go without saying.
const SCHEDULE: &str = "upgrade --snapshot-schedule=@daily";

/// An outside address goes without saying.
const WORKERS: &str = "upgrade --workers";

const ENCRYPT: &str = "upgrade --encrypt-secrets";

/// Every command that changes something, each after what it needs in order to have work to do. `FILE` is a
/// backup from before the last few writes, and `DOWN` every node that is off.
pub const COMMANDS: &[(&[&str], &str)] = &[
    (&["deinit --etcd-pvc-delete-policy=Delete"], "init"),
    (&["deinit --etcd-pvc-delete-policy=Retain"], "init --etcd-replicas=1"),
    (&["deinit --etcd-pvc-delete-policy=Retain"], "init --kubernetes-version=1.34.3"),
    (&["deinit --etcd-pvc-delete-policy=Retain"], "init --discard-data"),
    (&["deinit --etcd-pvc-delete-policy=Retain"], "init --from-backup=FILE"),
    (&["delete the admins' binding"], "upgrade"),
    (&["upgrade --etcd-replicas=3"], "upgrade --etcd-replicas=1"),
    (&["upgrade --etcd-replicas=1"], "upgrade --etcd-replicas=3"),
    (&[], "upgrade --kubernetes-version=1.34.3"),
    (&[], "upgrade --kubernetes-version=1.33.4"),
    (&[], "upgrade --kubernetes-version=1.35.0"),
    (&[], "upgrade --kubernetes-version=1.34.99"),
    (&[], "upgrade --etcd-version=3.6.11"),
    (&["upgrade --etcd-version=3.6.11"], "upgrade --etcd-version=3.5.33"),
    (&[], "upgrade --etcd-quota=3Gi --etcd-pvc-size=8Gi"),
    (&[], "upgrade --storage-class=local"),
    (&["upgrade --etcd-replicas=1 --no-failure-tolerance"], "upgrade --etcd-pvc-size=2Gi"),
    (&[], "upgrade --storage-class=broken"),
    (&[], "upgrade --failure-tolerance=zone"),
    (&["stop node 0"], "upgrade --lost-node=DOWN"),
    (&["stop and evict node 1"], "etcd replace 1"),
    (&["upgrade --etcd-replicas=1 --no-failure-tolerance"], "etcd replace 0"),
    (&["stop node 0", "stop node 2"], "etcd recover --lost-node=DOWN"),
    (&["stop node 0"], "restore FILE --lost-node=DOWN"),
    (&["stop node 0"], "deinit --lost-node=DOWN"),
    (&[], "upgrade --protect"),
    (&["upgrade --protect"], "upgrade --no-protect"),
    (&[], "upgrade --etcd-pvc-delete-policy=Delete"),
    (&[], "upgrade --etcd-pvc-delete-policy=Retain"),
    (&[], "certs renew"),
    (&[], ENCRYPT),
    (&[ENCRYPT], "upgrade --no-encrypt-secrets"),
    (&[ENCRYPT], "rotate start"),
    (&[ENCRYPT, "rotate start"], "rotate finish"),
    (&[], "rotate start --only=token-key"),
    (&[ENCRYPT, "backup FILE", "rotate start --only=encryption-key", "rotate finish"], "restore FILE"),
    (&[ENCRYPT, "backup FILE", "deinit --etcd-pvc-delete-policy=Retain", "delete the keys"], "init --keys-from=FILE"),
    (&[], "access grant"),
    (&["access grant"], "access revoke"),
    (&[], "upgrade --network-policy"),
    (&[], WORKERS),
    (&[WORKERS], "upgrade --no-workers"),
    (&[WORKERS, "join a worker"], "upgrade --kubernetes-version=1.34.1"),
    (&[WORKERS, "join a worker", "rotate start", "rejoin the workers"], "rotate finish --only=authorities"),
    (&[WORKERS], "token create"),
    (&[WORKERS, "token create"], "token delete"),
    (&[], "upgrade --hostname=plane.example.com"),
    (&["upgrade --hostname=plane.example.com"], "upgrade --no-hostname"),
    (&[SCHEDULE, "start a job that hangs"], "pause"),
    (&["stop node 0"], "pause --lost-node=DOWN"),
    (&["pause"], "resume"),
    (&["scale to zero by hand"], "resume"),
    (&[], "upgrade --label=env=dev"),
    (&[], "etcd defrag"),
    (&["corrupt member 1"], "etcd replace 1"),
    (&[], "etcd replace 1 --keep-pvc"),
    (&["wipe volume 1", "wipe volume 2"], "etcd recover --from-member 0"),
    (&["upgrade --kubernetes-version=1.34.3"], "restore FILE"),
    (&[], SCHEDULE),
    (&[SCHEDULE, "start a job that hangs"], "upgrade --no-snapshot-schedule"),
    (&[SCHEDULE], "snapshots create"),
    (&[SCHEDULE, "start a job that hangs"], "upgrade --kubernetes-version=1.34.2"),
    (&[SCHEDULE, "run the scheduled job", "start a job that hangs"], "restore --snapshot=latest"),
    (&[SCHEDULE, "run the scheduled job", "deinit --etcd-pvc-delete-policy=Delete"], "init --from-snapshot=latest"),
    (&[SCHEDULE, "start a job that hangs"], "deinit"),
    (&[], "deinit --etcd-pvc-delete-policy=Retain"),
    (&[], "deinit --etcd-pvc-delete-policy=Delete"),
    (&[], "deinit --etcd-pvc-delete-policy=Delete --backup=FILE --overwrite"),
    (&["deinit --etcd-pvc-delete-policy=Retain"], "volumes prune"),
    (&["delete claim 0", "delete claim 1"], "volumes recover"),
    (&["delete the namespace"], "volumes recover"),
    (&["restore the namespace"], "volumes recover"),
    (&["upgrade --etcd-replicas=3", "stop node 2"], "upgrade --etcd-replicas=1 --lost-node=DOWN"),
];

#[derive(Clone, Copy)]
pub struct Line<'a>(pub &'a str);

impl<'a> Line<'a> {
    pub fn has(self, word: &str) -> bool {
        self.0.split([' ', '=']).any(|found| found == word)
    }

    pub fn value(self, flag: &str) -> Option<&'a str> {
        let attached = self.0.split(' ').find_map(|word| word.strip_prefix(flag)?.strip_prefix('='));
        attached.or(self.0.split(' ').skip_while(|word| *word != flag).nth(1))
    }

    pub fn settings(self) -> Settings {
        let mut settings = Settings { backups: Backups::Usual("backups".into()), ..Settings::default() };
        let flags = &mut settings.request.flags;
        for (flag, path) in [
            ("--kubernetes-version", "kubernetesVersion"),
            ("--etcd-version", "etcd.version"),
            ("--etcd-quota", "etcd.quota"),
            ("--etcd-pvc-size", "etcd.pvcSize"),
            ("--etcd-pvc-delete-policy", "etcd.pvcDeletePolicy"),
            ("--storage-class", "etcd.storageClass"),
            ("--failure-tolerance", "failureTolerance"),
            ("--snapshot-schedule", "snapshots.schedule"),
        ] {
            flags.set(path, self.value(flag));
        }
        if self.has("--snapshot-schedule") || self.has("--from-snapshot") {
            flags.set("snapshots.repository", Some("s3:store/bucket"));
            flags.set("snapshots.secret", Some("restic"));
        }
        flags.set("snapshots.schedule", self.has("--no-snapshot-schedule").then_some(()));
        flags.set("components.etcd.replicas", self.value("--etcd-replicas").map(|count| count.parse::<u32>().unwrap()));
        flags.set("encryption", self.has("--encrypt-secrets").then(|| serde_json::json!({})));
        flags.set("encryption", self.has("--no-encrypt-secrets").then_some(()));
        flags.set("workers", self.has("--workers").then(|| serde_json::json!({})));
        flags.set("service.advertiseAddress", self.has("--workers").then_some("192.0.2.1"));
        flags.set("workers", self.has("--no-workers").then_some(()));
        flags.set(
            "route",
            self.value("--hostname").map(|name| serde_json::json!({"hostname": name, "ingressClass": "haproxy"})),
        );
        flags.set("route", self.has("--no-hostname").then_some(()));
        flags.set("metadata.labels.env", self.has("--label").then_some("dev"));
        flags.set("networkPolicy", self.has("--network-policy").then_some(true));
        flags.set("failureTolerance", self.has("--no-failure-tolerance").then_some("none"));
        flags.set("protect", (self.has("--protect") || self.has("--no-protect")).then(|| self.has("--protect")));
        settings
    }

    fn unreadable(self) -> Unreadable {
        if self.has("--allow-unreadable") { Unreadable::Allow } else { Unreadable::Fail }
    }

    /// For the commands that need no file and no list of volumes.
    pub fn operation(self) -> Option<Operation> {
        let ordinal = |after: &str| self.value(after).map(|number| Ordinal(number.parse().unwrap()));
        let only =
            self.value("--only").iter().flat_map(|kinds| kinds.split(',')).map(|kind| kind.parse().unwrap()).collect();
        let file = self.value("--backup").map(Into::into);
        Some(match self.0.split(' ').collect::<Vec<_>>()[..] {
            ["init", ..] => Operation::Init(Init {
                settings: self.settings(),
                retained: self.has("--discard-data").then_some(Retained::Discard),
                keys_from: None,
                unreadable: self.unreadable(),
            }),
            ["upgrade", ..] => Operation::Upgrade(self.settings()),
            ["certs", "renew", ..] => Operation::Renew(None),
            ["snapshots", "create"] => Operation::Snapshot,
            ["pause", ..] => Operation::Pause,
            ["resume", ..] => Operation::Resume,
            ["rotate", "start", ..] => Operation::StartRotation(Start { only, ..Start::default() }),
            ["rotate", "finish", ..] => Operation::FinishRotation(only),
            ["access", "grant"] => Operation::Access(Access::Grant {
                name: "ci".into(),
                role: "view".into(),
                namespace: None,
                ttl: HumanDuration::days(1),
            }),
            ["access", "revoke"] => Operation::Access(Access::Revoke("ci".into())),
            ["token", "create"] => Operation::Access(Access::CreateToken {
                id: "abcdef".into(),
                secret: TokenSecret("0123456789abcdef".into()),
                ttl: HumanDuration::days(1),
                description: None,
            }),
            ["token", "delete"] => Operation::Access(Access::DeleteToken("abcdef".into())),
            ["etcd", "defrag", ..] => Operation::Defrag,
            ["etcd", "replace", ..] => Operation::Replace(
                ordinal("replace")?,
                if self.has("--keep-pvc") { OldVolume::Detach } else { OldVolume::Delete },
            ),
            ["etcd", "recover", ..] => Operation::Recover(ordinal("--from-member")),
            ["volumes", "prune"] => Operation::Prune(None),
            ["deinit", ..] => Operation::Deinit(Deinit {
                policy: self.value("--etcd-pvc-delete-policy").map(|policy| policy.parse().unwrap()),
                purge_namespace: false,
                backup: file.map(if self.has("--overwrite") { Destination::Replacing } else { Destination::New }),
            }),
            _ => return None,
        })
    }
}

pub fn new_identity(number: usize) -> NewIdentity {
    static KEYS: LazyLock<Vec<Keys>> = LazyLock::new(|| (0..32).map(|_| Keys::generate(EPOCH).unwrap()).collect());
    NewIdentity {
        id: PlaneId(format!("plane{number}")),
        keys: KEYS[number % KEYS.len()].clone(),
        encryption_key: EncryptionKey { name: format!("key{number:02}"), secret: number.to_string() },
    }
}

/// Nothing in the model ever waits for real.
pub fn at_once<T>(work: impl Future<Output = T>) -> T {
    Box::pin(work).now_or_never().unwrap()
}

impl Sim {
    pub fn status(&mut self) -> Result<Observed, Failure> {
        self.session = Session::default();
        at_once(engine::examine(self, Depth::Plane, TIMEOUT))
    }

    fn volumes(&self) -> Vec<Volume> {
        self.api
            .of(Kind::Volume)
            .filter(|volume| volume.plane().is_some())
            .map(|volume| Volume::from(&**volume))
            .collect()
    }

    /// As `cli` does it, with `--yes`.
    pub fn ctl(&mut self, line: Line<'_>) -> Result<(), Failure> {
        let depth =
            if line.has("prune") || (line.has("deinit") && !line.has("--backup")) { Depth::Host } else { Depth::Plane };
        let seen = at_once(engine::observe_for_a_plan(self, depth, TIMEOUT))?;
        self.session.archive = match line.value("--snapshot").or(line.value("--from-snapshot")) {
            Some(name) => {
                let (name, record) = (name.parse().unwrap(), seen.record.as_ref());
                let name = if line.has("init") { snapshots::as_begun(&name, record) } else { name };
                Some(Owner { named: None, record }.choose(self.snapshots(), &name)?.id.as_source())
            }
            None => line.value("restore").or(line.value("--from-backup")).map(str::to_owned),
        };
        let backup = self.session.archive.as_ref().map(|path| self.files[path].0.clone());
        let unreadable = line.unreadable();
        let operation = match (line.0, backup) {
            (words, _) if words.starts_with("volumes recover") => {
                let left = volumes::recoverable(&self.volumes(), seen.id.as_ref(), &seen)?;
                Operation::RecoverVolumes(left.into_iter().next_back())
            }
            _ if line.has("--keys-from") => Operation::Init(Init {
                keys_from: Some(self.files["FILE"].0.contents.clone()),
                ..line.settings().into()
            }),
            ("volumes prune", _) => return self.prune(line, &seen),
            (_, Some(backup)) if line.has("init") => Operation::InitFromBackup(FromBackup {
                settings: line.settings(),
                backup,
                authorities: Authorities::Same,
                unreadable,
            }),
            _ if seen.id.is_none() && !line.has("init") => return Err(Failure::new(Reason::NotFound, "no plane")),
            (_, Some(backup)) => Operation::Restore(Restore { backup, resume_controllers: false, unreadable }),
            ("backup FILE", _) => {
                let taken = self.back_up(&seen, &Destination::Replacing("FILE".into()));
                return taken.map(drop).map_err(|_| Failure::refused("no member answers"));
            }
            (other, None) => line.operation().unwrap_or_else(|| panic!("the simulator does not know: ctl {other}")),
        };
        self.run_operation(line, &operation, &seen)
    }

    fn prune(&mut self, line: Line<'_>, seen: &Observed) -> Result<(), Failure> {
        let planes = Planes { readable: std::slice::from_ref(seen), unreadable: &[] };
        let released: Vec<_> =
            self.volumes().into_iter().filter(|volume| volumes::may_prune(volume, None, &planes, seen.now)).collect();
        if seen.id.is_some() {
            self.run_operation(line, &Operation::Prune(None), seen)?;
        }
        if released.is_empty() {
            Ok(())
        } else {
            self.run_operation(line, &Operation::PruneVolumes(released), &Observed::default())
        }
    }

    fn run_operation(&mut self, line: Line<'_>, operation: &Operation, seen: &Observed) -> Result<(), Failure> {
        let identity = new_identity(self.planes_made);
        let is_named = |node: &&str| line.has("--lost-node") && (line.has("DOWN") || line.has(node));
        let named = BTreeSet::from_iter(self.dead_nodes.iter().copied().filter(is_named));
        let lost_nodes = LostNodes(named.iter().map(|node| node.to_string()).collect());
        let proposal = at_once(engine::propose(self, operation, seen, identity.clone(), &lost_nodes))?;
        self.lost_nodes.extend(&named);
        self.session.lost_nodes = named;
        let keys =
            proposal.intents().iter().filter_map(|intent| Some((intent.id(), &intent.serving()?.keys))).next_back();
        self.planes_made += usize::from(keys.is_some_and(|(id, keys)| {
            *id == identity.id
                || keys.keyring().keys.contains(&identity.encryption_key)
                || keys.0.values().any(|text| identity.keys.0.values().any(|new| new == text))
        }));
        self.confirm(line, operation, &proposal);
        let connected = if seen.keys().is_some() { self.connected_workers() } else { 0 };
        let outcome = at_once(engine::execute(self, &proposal, seen, TIMEOUT)).map(drop);
        if outcome.is_ok() && !self.is_killed() {
            self.check_success(line, &proposal);
            self.check_workers_are_as_asked(line, connected, seen.is_paused());
        }
        outcome
    }
}
