//! The guarantees, checked after every step. They go by the model and by what the user typed and was shown, and
//! use none of the product's own judgements.

use std::collections::BTreeSet;

use super::{
    Sim,
    commands::Line,
    controllers::ordinal,
    etcd::{Data, Disk, Folder},
    kubelet::{API_SERVER, CONTROLLER_MANAGER, Process},
    nodes,
    workers::SCHEDULER,
};
use crate::{
    failure::{Failure, Reason},
    format::{PlaneId, Record},
    observed::{Kind, ListedMember, Object},
    operation::{Consent, Operation, Proposal, Verb},
    reconcile::{Action, DeleteMode, EtcdChange, Goal, Intent},
    spec::{FailureTolerance, Version},
};

pub const BYSTANDER: &str = "etcd-data-etcd-5";

/// What the user has asked for so far.
#[derive(Clone, Default)]
pub struct Oracle {
    pub violation: Option<String>,
    /// All that happened, where a failure is being explained.
    pub log: Option<Vec<String>>,
    /// For scenarios that do harm on purpose.
    pub is_off: bool,
    pub plane: Option<PlaneId>,
    /// A plane that has lost its record before any claim was annotated.
    pub untraceable: Option<PlaneId>,
    /// The UIDs of the claims whose data a confirmed plan deletes.
    confirmed: BTreeSet<String>,
    /// And of those that it replaces by another for the same volume.
    moved: BTreeSet<String>,
    /// A volume that is to be set aside may be rescued onto another claim first.
    moved_volumes: BTreeSet<String>,
    confirmed_volumes: BTreeSet<String>,
    /// The volumes that a plan has promised to set aside.
    detached: BTreeSet<String>,
    /// The name of a claim that the last plan makes and deletes again.
    temporary: Option<String>,
    pub deleted_by_hand: BTreeSet<String>,
    /// The claims that were bound and whole at the last check.
    claims: BTreeSet<String>,
    /// By name, as the present command found or announced them.
    expected_claims: BTreeSet<String>,
    /// These three are true only where it is certain.
    is_protected: bool,
    pub is_retained_by_hand: bool,
    /// The last command has succeeded.
    pub is_at_rest: bool,
    /// Some command has said `whenDeleted: Delete` since the record was last made.
    has_said_delete: bool,
    pub is_purging: bool,
    pub is_upgraded_by_hand: bool,
    /// The Deployment that someone upgraded by hand is gone, and nothing else says what it ran.
    pub has_lost_the_only_trace: bool,
    /// The clusters that clients were served from, the last one last, and those that were loaded from old data.
    served: Vec<usize>,
    pub loaded: BTreeSet<usize>,
    /// The snapshot of the last restore, and the cluster that its first run replaced.
    replaced: Option<(String, usize)>,
    /// The cluster that served last before a deleting `deinit`. Its volumes may be recovered, and restored onto.
    purged: Option<usize>,
}

impl Oracle {
    pub fn record_was_deleted(&mut self) {
        (self.has_said_delete, self.replaced, self.is_at_rest) = (false, None, false);
    }

    fn last_served(&self) -> Option<usize> {
        self.served.last().copied().or(self.purged)
    }

    fn plane_is_given_up(&mut self) {
        (self.is_protected, self.is_retained_by_hand, self.replaced) = (false, false, None);
        self.served.clear();
        self.purged = None;
    }
}

impl Sim {
    pub fn check(&mut self, holds: bool, violation: impl FnOnce() -> String) {
        if !holds && self.oracle.violation.is_none() && !self.oracle.is_off {
            self.oracle.violation = Some(violation());
        }
    }

    fn own_claims(&self) -> Vec<std::sync::Arc<Object>> {
        self.api.of(Kind::Claim).filter(|claim| claim.name() != BYSTANDER).cloned().collect()
    }

    fn has_data_on(&self, volume: Option<&str>) -> bool {
        let disk = volume.and_then(|volume| self.etcd.disks.get(volume));
        disk.is_some_and(|disk| disk.folders.values().any(|(_, data)| data.kubernetes.is_some()))
    }

    /// The user says yes to a plan. Guarantee 8 and protection limit what that may be.
    pub fn confirm(&mut self, line: Line<'_>, operation: &Operation, proposal: &Proposal) {
        let plans = &proposal.preview.claims;
        let deleted: Vec<_> = plans.iter().filter(|claim| claim.fate == Verb::Delete).collect();
        let is_news = |uid: &String| !self.oracle.confirmed.contains(uid) && !self.oracle.deleted_by_hand.contains(uid);
        let destroys = deleted
            .iter()
            .any(|claim| is_news(&claim.uid.clone().unwrap().0) && self.has_data_on(claim.volume.as_deref()));
        let policy = line.value("--etcd-pvc-delete-policy");
        self.check(!destroys || matches!(proposal.consent, Consent::Typed(_)), || {
            "data is destroyed without typed consent".into()
        });
        self.check(!(destroys && self.oracle.is_protected), || "the plan deletes a protected plane's claim".into());
        if line.has("deinit") && destroys && !self.oracle.is_purging {
            let is_asked = policy
                .map_or(self.oracle.has_said_delete && !self.oracle.is_retained_by_hand, |policy| policy == "Delete");
            self.check(is_asked, || "deinit deletes claims that were to be retained".into());
        }

        if line.has("upgrade") && destroys && (line.has("--storage-class") || line.has("--etcd-pvc-size")) {
            let is_asked = self.oracle.has_said_delete
                || proposal.intents().iter().any(|intent| intent.initial_record.task.is_some());
            self.check(is_asked, || "a change of storage deletes claims that were to be retained".into());
        }
        let migrates = proposal.intents().iter().any(|intent| intent.initial_record.migration.is_some());
        // A StatefulSet that lags may have yet to make a claim of the unfinished command before.
        let replicas = self.api.get(Kind::StatefulSet, "etcd").map_or(0, |set| set.count("/spec/replicas"));
        let is_due = |name: &String| {
            self.session.is_rough && !self.oracle.is_at_rest && self.oracle.expected_claims.contains(name)
        };
        let due = Vec::from_iter((0..replicas).map(super::controllers::claim_name).filter(is_due));
        let oracle = &mut self.oracle;
        let temporary = plans.iter().find(|claim| claim.fate == Verb::Temporary);
        oracle.temporary = temporary.map(|claim| claim.name.clone());
        oracle.confirmed.extend(temporary.and_then(|claim| Some(claim.uid.clone()?.0)));
        oracle.expected_claims = self
            .api
            .of(Kind::Claim)
            .map(|claim| claim.name().into())
            .chain(plans.iter().map(|claim| claim.name.clone()))
            .chain(due)
            .collect();
        oracle.confirmed.extend(deleted.iter().filter_map(|claim| Some(claim.uid.clone()?.0)));
        oracle.detached.retain(|volume| !deleted.iter().any(|claim| claim.volume.as_ref() == Some(volume)));
        for claim in plans.iter().filter(|claim| claim.fate == Verb::Detach) {
            oracle.confirmed.remove(&claim.uid.clone().unwrap().0);
            oracle.moved.insert(claim.uid.clone().unwrap().0);
            oracle.moved_volumes.extend(claim.volume.clone());
            // Until its turn has come, a migration leaves a volume under its claim.
            oracle.detached.extend(claim.volume.clone().filter(|_| !migrates));
        }
        if let Operation::PruneVolumes(volumes) = operation {
            oracle.confirmed_volumes.extend(volumes.iter().map(|volume| volume.object_ref.name.clone()));
        }
        let removal = proposal.intents().iter().find_map(|intent| match &intent.goal {
            Goal::Remove(removal) => Some(removal.data == crate::spec::Retention::Delete),
            _ => None,
        });
        oracle.is_purging = removal.unwrap_or(oracle.is_purging);
        if removal == Some(true) {
            oracle.detached.clear();
        }
        if !line.has("deinit") && policy.is_some() {
            oracle.is_retained_by_hand = false;
            oracle.has_said_delete |= policy.is_some_and(|policy| policy.contains("Delete"));
        }
        // A copy has the policy of its backup.
        if line.has("--from-backup") || line.has("--from-snapshot") {
            oracle.has_said_delete = true;
            oracle.plane_is_given_up();
        }
        let serving = proposal.intents().iter().find(|intent| matches!(intent.goal, Goal::Serve(_) | Goal::Rebind(_)));
        if serving.is_some_and(|intent| oracle.plane.replace(intent.id().clone()).as_ref() != Some(intent.id()))
            && removal.is_none()
        {
            oracle.plane_is_given_up();
        }
        oracle.is_protected &= !line.has("--no-protect");
        oracle.is_at_rest &= proposal.intents().is_empty();
        match operation {
            Operation::Restore(asked)
                if oracle.replaced.as_ref().is_none_or(|(last, _)| *last != asked.backup.snapshot) =>
            {
                oracle.replaced = oracle.last_served().map(|cluster| (asked.backup.snapshot.clone(), cluster));
            }
            Operation::Recover(_) => oracle.replaced = None,
            _ => {}
        }
    }

    /// Guarantees 1, 4 and 7, just before a write.
    pub fn check_action(&mut self, action: &Action, intent: &Intent) {
        let runs = |sim: &Self, component: &str| sim.has_live_pod(component);
        let is_removal = matches!(intent.goal, Goal::Remove(_) | Goal::Pause(_));
        match action {
            Action::Delete(target, DeleteMode::Force) => self.check_forcing(&target.name),
            Action::Delete(target, _) if target.kind == Kind::Pod && target.name.starts_with(API_SERVER) => {
                self.check(!is_removal || !(runs(self, CONTROLLER_MANAGER) || runs(self, SCHEDULER)), || {
                    "an API server stops before its clients".into()
                });
            }
            Action::Delete(target, _) if target.kind == Kind::Pod && ordinal(&target.name).is_some() => {
                self.check(!is_removal || !runs(self, API_SERVER), || "etcd stops before its clients".into());
                self.check_stopping(ordinal(&target.name).unwrap());
            }
            Action::Delete(target, _)
                if matches!(target.kind, Kind::Service | Kind::Secret | Kind::Claim)
                    && matches!(intent.goal, Goal::Pause(_)) =>
            {
                self.check(false, || format!("a pause deletes {target}"));
            }
            Action::Delete(target, _) if target.name.starts_with("ctl-keys") => {
                self.check(self.own_claims().is_empty(), || "the keys go before the claims".into());
            }
            Action::Delete(target, _) if target.name == "ctl-record" => {
                let is_last = self.own_claims().is_empty() && self.api.get(Kind::Secret, "ctl-keys").is_none();
                self.check(is_last, || "the record is not the last to go".into());
                let last = self.oracle.last_served();
                self.oracle.plane_is_given_up();
                self.oracle.purged = last;
                (self.oracle.is_purging, self.oracle.has_said_delete) = (false, false);
            }
            Action::Etcd { via, change: EtcdChange::Remove(_, member) } => {
                let Some(cluster) = self.cluster_at(via.0) else { return };
                let staying: Vec<_> = self.voters(cluster).filter(|voter| *voter != member.0).collect();
                let up = self.members_of(cluster).filter(|(_, id, _)| staying.contains(id)).count();
                self.check(up * 2 > staying.len(), || "a member that the quorum needs is removed".into());
            }
            _ => {}
        }
    }

    /// The process may come back, so either the user has ruled that out, or etcd has removed its member.
    fn check_forcing(&mut self, name: &str) {
        let Some(pod) = self.api.get(Kind::Pod, name) else { return };
        let is_named = nodes::node_of(&pod).is_some_and(|node| self.session.lost_nodes.contains(node));
        let is_removed = |at: u32| {
            let is_its = |member: &ListedMember| member.started && member.ordinal.is_some_and(|own| own.0 == at);
            let serving = (0..7).find_map(|other| self.cluster_at(other));
            serving.is_some_and(|cluster| !self.etcd.clusters[cluster].members.iter().any(is_its))
        };
        let is_safe = self.is_on_dead_node(&pod) && (is_named || ordinal(name).is_some_and(is_removed));
        self.check(is_safe, || format!("pod {name} is force-deleted, and its process can still do harm"));
    }

    fn check_stopping(&mut self, at: u32) {
        let Some((member, cluster)) =
            self.folder_at(at).and_then(|folder| self.etcd.read(folder)).map(|(id, data)| (*id, data.cluster))
        else {
            return;
        };
        let voters: Vec<_> = self.voters(cluster).collect();
        if !voters.contains(&member) {
            return;
        }
        let up: Vec<_> = self
            .members_of(cluster)
            .filter(|(pod, id, _)| voters.contains(id) && !pod.is_terminating())
            .map(|(_, id, _)| id)
            .collect();
        let is_needed = up.contains(&member) && up.len() * 2 > voters.len() && (up.len() - 1) * 2 <= voters.len();
        let has_clients = self.has_live_pod(API_SERVER);
        self.check(!(is_needed && has_clients && voters.len() > 1), || {
            format!("etcd-{at} is stopped, and the quorum needs it")
        });

        let claim = self.api.get(Kind::Claim, &super::controllers::claim_name(at)).unwrap();
        let volume = self.api.get(Kind::Volume, claim.text("/spec/volumeName").unwrap()).unwrap();
        let goes = claim.is_terminating() && volume.body["spec"]["persistentVolumeReclaimPolicy"] == "Delete";
        let is_lost = goes
            && up.contains(&member)
            && !self.oracle.confirmed.contains(&claim.uid().0)
            && self.has_data_on(Some(volume.name()));
        self.check(!is_lost, || format!("etcd-{at} is stopped, and its terminating claim goes with it"));
    }

    /// Guarantees 1 and 3, whoever does the deleting.
    pub fn check_claims(&mut self) {
        let whole: BTreeSet<_> = self
            .api
            .of(Kind::Claim)
            .filter(|claim| !claim.is_terminating() && claim.body["status"]["phase"] == "Bound")
            .map(|claim| claim.uid().0)
            .collect();
        let is_moved = |claim: &&std::sync::Arc<Object>| {
            !self.oracle.moved_volumes.is_empty()
                && ordinal(claim.name()).is_some()
                && claim.text("/spec/volumeName").is_some_and(|name| self.oracle.moved_volumes.contains(name))
        };
        let moved = Vec::from_iter(self.api.of(Kind::Claim).filter(is_moved).map(|claim| claim.uid().0));
        self.oracle.moved.extend(moved);
        let made = self.oracle.temporary.as_ref().and_then(|name| self.api.get(Kind::Claim, name));
        self.oracle.confirmed.extend(made.map(|claim| claim.uid().0).filter(|uid| !self.oracle.claims.contains(uid)));
        let oracle = &self.oracle;
        let is_excused = |uid: &&String| {
            [&oracle.confirmed, &oracle.moved, &oracle.deleted_by_hand].iter().any(|uids| uids.contains(*uid))
        };
        let gone = oracle.claims.difference(&whole).find(|uid| !is_excused(uid)).cloned();
        self.check(gone.is_none(), || {
            format!("claim {} was deleted, and no confirmed plan names it", gone.clone().unwrap())
        });
        self.oracle.claims = whole;
    }

    pub fn check_disk_may_go(&mut self, volume: &Object) {
        let (oracle, claim) = (&self.oracle, volume.text("/spec/claimRef/uid").unwrap());
        let is_confirmed = oracle.confirmed.contains(claim) || oracle.confirmed_volumes.contains(volume.name());
        let is_accident = oracle.deleted_by_hand.contains(claim);
        self.check(is_confirmed || is_accident, || {
            format!("volume {} was deleted, and no confirmed plan names it", volume.name())
        });
    }

    /// Guarantee 7, and the rules of skew, as an API server meets its data.
    pub fn check_opening(&mut self, cluster: usize, version: Version) {
        let newest = self.etcd.clusters[cluster].committed.kubernetes;
        // During a rollout, the old server goes on until the new one is ready. In one that someone began by hand, its
        // node may also restart it, or it may be without etcd for a while.
        let comes_back = |process: &Process| process.restarts > 0 || process.was_ready;
        let goes_on = |process: &Process| process.ready || (comes_back(process) && self.oracle.is_upgraded_by_hand);
        let is_rolling = self
            .pods_of(API_SERVER)
            .any(|pod| super::kubelet::version(pod).line == version.line && self.process(pod).is_some_and(goes_on));
        if let Some(newest) = newest.filter(|newest| *newest != version.line && !is_rolling) {
            self.check(newest < version.line || self.oracle.has_lost_the_only_trace, || {
                format!("Kubernetes {version} opened data of {newest}")
            });
            self.check(version.line <= newest.next(), || {
                format!("Kubernetes {version} skipped a minor after {newest}")
            });
            let has_backup = self.files.iter().any(|(path, (_, data))| {
                data.kubernetes == Some(newest) && (path != "FILE" || self.oracle.loaded.contains(&cluster))
            });
            self.check(has_backup || self.oracle.is_upgraded_by_hand, || {
                format!("data of {newest} met {version} without a backup")
            });
        }
        if self.oracle.served.last() != Some(&cluster) {
            let is_rightful = self.oracle.served.is_empty()
                || self.oracle.loaded.contains(&cluster)
                || self.oracle.served.iter().nth_back(1) == Some(&cluster);
            let has_lost =
                self.oracle.served.last().is_some_and(|last| !self.etcd.clusters[*last].committed.writes.is_empty());
            self.check(is_rightful || !has_lost, || "the plane serves other data than it has acknowledged".into());
            self.oracle.served.push(cluster);
        }
    }

    pub fn check_loading(&mut self, folder: &Folder) {
        let has_job = self.api.of(Kind::CronJob).chain(self.pods_of("snapshot")).next().is_some();
        self.check(!has_job, || "a job can run while the data is replaced".into());
        self.check(!self.etcd.disks[&folder.0].is_full, || "data is loaded onto a full volume".into());
        let is_in_use = self.etcd.read(folder).is_some_and(|(_, data)| self.oracle.served.contains(&data.cluster));
        self.check(!is_in_use, || "data that has served is overwritten in place".into());
    }

    pub fn check_pruning(&mut self, before: &Disk, volume: &str, at: u32) {
        // A recovery's copy is as good as the folder that it was made from.
        let has_copy =
            |old: &Data| self.etcd.disks[volume].folders.values().any(|(_, data)| data.writes.is_superset(&old.writes));
        let replaced = self.oracle.replaced.as_ref().map(|(_, cluster)| *cluster).filter(|_| at == 0);
        let is_evicted = before.folders.values().any(|(_, old)| Some(old.cluster) == replaced && !has_copy(old));
        self.check(!is_evicted, || "a repeated restore has removed the data from before the first".into());
        let is_whole = self.folder_at(at).is_none_or(|folder| self.etcd.read(folder).is_some());
        self.check(is_whole, || format!("the folder of etcd-{at} was removed"));
    }

    /// Guarantee 2, and what else a success claims.
    pub fn check_success(&mut self, line: Line<'_>, proposal: &Proposal) {
        self.check(!line.has("replace") || !proposal.intents().is_empty(), || "no member was replaced".into());
        self.check_keys_are_as_asked(line);
        let claims = self.own_claims();
        let deleted = proposal.preview.claims.iter().filter(|plan| plan.fate == Verb::Delete);
        let left = deleted
            .filter(|plan| claims.iter().any(|claim| Some(claim.uid()) == plan.uid))
            .map(|plan| &plan.name)
            .next();
        self.check(left.is_none(), || format!("success was reported, and claim {} is still there", left.unwrap()));
        let is_expected = |name: &str| self.oracle.expected_claims.contains(name) || name.contains("detached");
        let unplanned = claims.iter().find(|claim| !is_expected(claim.name()));
        self.check(unplanned.is_none(), || {
            format!("claim {} was made, and no plan names it", unplanned.unwrap().name())
        });
        if ["deinit", "--no-snapshot-schedule", "--from-backup", "--from-snapshot"].iter().any(|word| line.has(word))
            && !proposal.intents().is_empty()
        {
            let is_copy = proposal.intents().iter().all(|intent| intent.initial_record.applied.is_none());
            let has_schedule = self.api.of(Kind::CronJob).chain(self.api.of(Kind::Job)).next().is_some();
            self.check(!has_schedule || (line.has("init") && !is_copy), || {
                "a schedule is left, or was inherited".into()
            });
        }
        if line.has("pause") {
            let is_off = [Kind::Pod, Kind::Deployment, Kind::StatefulSet, Kind::CronJob]
                .iter()
                .all(|kind| self.api.list(*kind).is_empty());
            self.check(is_off, || "pause has succeeded, and something can run".into());
        }
        if line.has("deinit") {
            self.check(self.api.list(Kind::Pod).is_empty(), || "deinit has succeeded, and pods are left".into());
            let is_empty = self.api.all().all(|object| object.kind == Kind::Volume || object.plane().is_none());
            self.check(is_empty || !line.has("Delete"), || {
                "a deleting deinit has succeeded, and objects are left".into()
            });
            let is_held = |volume: &String| {
                claims.iter().any(|claim| {
                    claim.name().contains("detached")
                        && claim.text("/spec/volumeName") == Some(volume)
                        && claim.body["status"]["phase"] == "Bound"
                })
            };
            let dropped = self
                .oracle
                .detached
                .iter()
                .find(|volume| !is_held(volume))
                .cloned()
                .filter(|_| self.oracle.deleted_by_hand.is_empty());
            self.check(dropped.is_none(), || {
                format!("volume {} was to be set aside, and has no claim", dropped.clone().unwrap())
            });
        }
        if let Some(last) = proposal.intents().last().filter(|_| line.has("upgrade")) {
            self.check_placement(line, &last.initial_record);
        }
        let temporary =
            self.oracle.temporary.as_ref().filter(|name| self.api.get(Kind::Claim, name).is_some()).cloned();
        self.check(temporary.is_none(), || "success was reported, and the temporary claim is still there".into());
        if let Some(path) = line.value("--backup") {
            let (_, data) = &self.files[path];
            let is_whole = data.writes == self.etcd.clusters[data.cluster].committed.writes;
            self.check(is_whole, || "deinit has succeeded, and its backup lacks acknowledged writes".into());
        }
        if line.has("--protect") {
            // Protection reaches what was confirmed before, unless it is too late.
            let whole = &self.oracle.claims;
            self.oracle.confirmed.retain(|uid| !whole.contains(uid));
            self.oracle.is_protected = self
                .own_claims()
                .iter()
                .any(|claim| claim.annotation("ctl.internal/stamp").is_some() && !claim.is_terminating());
        }
        self.oracle.is_at_rest |=
            !proposal.intents().is_empty() && matches!(proposal.intents().last().unwrap().goal, Goal::Serve(_));
    }

    /// The members' volumes and zones are the ones asked for.
    fn check_placement(&mut self, line: Line<'_>, record: &Record) {
        let members = Vec::from_iter(self.pods_of("etcd").cloned());
        for claim in
            members.iter().filter_map(|pod| self.api.get(Kind::Claim, pod.mounted_claims().next()?)).collect::<Vec<_>>()
        {
            let is_as_asked =
                |flag: &str, field: &str| line.value(flag).is_none_or(|asked| claim.text(field) == Some(asked));
            let is_right = is_as_asked("--storage-class", "/spec/storageClassName")
                && (!line.has("2Gi") || is_as_asked("--etcd-pvc-size", "/spec/resources/requests/storage"));
            self.check(is_right, || format!("success was reported, and claim {} is not as asked", claim.name()));
        }
        let zones = BTreeSet::from_iter(members.iter().filter_map(|pod| nodes::node_of(pod)).map(nodes::zone));
        let is_left_to_resume = record.is_paused()
            && members.is_empty()
            && record.spec().is_some_and(|spec| spec.failure_tolerance == FailureTolerance::Zone);
        self.check(!line.has("zone") || zones.len() == 3 || is_left_to_resume, || {
            "success was reported, and a zone has two members".into()
        });
    }

    /// For a command that was not killed.
    pub fn check_failure(&mut self, failure: &Failure, line: Line<'_>, served_before: Option<usize>) {
        let is_refusal = matches!(failure.reason.exit_code(), 2..=4);
        let has_changed = self.session.has_changed_the_host;
        self.check(!(is_refusal && has_changed), || format!("it changed the host, and then refused: {failure}"));
        let has_met_a_node = ["is on node", "no node fits"].iter().any(|sign| failure.message.contains(sign));
        self.check(is_refusal || !has_met_a_node, || {
            format!("a dead node stopped it, and it did not refuse: {failure}")
        });
        self.check(!failure.message.contains("stopped before"), || format!("the guard fired: {failure}"));
        self.check(failure.reason != Reason::Locked && failure.reason != Reason::Failed, || {
            format!("it failed: {failure}")
        });
        let rolls_back = line.has("restore") && !line.has("--allow-unreadable");
        if rolls_back && failure.message.contains("cannot be read") && self.dead_nodes.is_empty() {
            let is_back = served_before.is_none() || failure.reason == Reason::RolledBack;
            self.check(is_back, || "readable data was replaced by unreadable data".into());
        }
    }

    /// Whether a quorum of the data that clients last saw is still on volumes.
    pub fn is_data_intact(&self) -> bool {
        // Once a backup is loaded, the data from before has been given up.
        let is_replaced = |cluster: usize| {
            let is_from_backup = |loaded: &usize| {
                self.etcd.clusters[*loaded].committed.snapshot != self.etcd.clusters[cluster].committed.snapshot
            };
            // Nor does any command go back from a recovery whose survivor is lost in its turn.
            let mut later =
                self.oracle.loaded.range(cluster + 1..).filter(|loaded| !self.oracle.served.contains(loaded));
            later.any(|loaded| is_from_backup(loaded) || !self.has_quorum_on_disk(*loaded))
        };
        self.oracle
            .served
            .last()
            .filter(|cluster| self.oracle.untraceable != self.oracle.plane && !is_replaced(**cluster))
            .filter(|cluster| self.has_keys_for(**cluster))
            .is_some_and(|cluster| self.has_quorum_on_disk(*cluster))
    }

    /// Whether the data that clients last saw needs no key, and neither does any that was loaded since.
    pub fn is_decrypted(&self) -> bool {
        let is_plain = |cluster: &usize| {
            self.etcd.clusters[*cluster].committed.encrypted.iter().all(|key| key == super::keys::PLAINTEXT)
        };
        self.oracle.served.last().is_some_and(|last| is_plain(last) && self.oracle.loaded.range(last..).all(is_plain))
    }

    fn has_quorum_on_disk(&self, cluster: usize) -> bool {
        let reachable = || self.etcd.disks.iter().filter(|(volume, _)| self.is_reachable(volume));
        let folders = || reachable().flat_map(|(_, disk)| disk.folders.values());
        let kept =
            self.voters(cluster).filter(|voter| folders().any(|(id, data)| id == voter && data.cluster == cluster));
        kept.count() * 2 > self.voters(cluster).count()
    }
}
