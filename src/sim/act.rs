//! What each action does to the model.

use std::{cell::RefCell, collections::HashMap};

use serde_json::Value;

use super::{
    Sim,
    api::{EPOCH, Refusal},
    controllers::ordinal,
    etcd::Data,
};
use crate::{
    engine::{ActionError, Outcome},
    failure::{Failure, Reason},
    format::{Backup, Destination, Keys, PlaneId},
    observed::{CompletedStep, Manifest, Observed},
    pki::Credentials,
    reconcile::{self, Action, PlaneApiChange},
};

impl From<Refusal> for ActionError {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Stale => Self::Retryable("the object has changed".into()),
            Refusal::Invalid(why) => Self::Fatal(Failure::new(Reason::Failed, why)),
        }
    }
}

pub fn retry(why: &str) -> ActionError {
    ActionError::Retryable(why.into())
}

/// Signing would take most of the simulator's time.
fn issue(credentials: &Credentials, keys: &Keys, id: &PlaneId) -> Manifest {
    thread_local!(static ISSUED: RefCell<HashMap<String, Manifest>> = RefCell::default());
    let key = format!("{id} {} {}", credentials.revision(), keys.0["ca.crt"]);
    ISSUED
        .with_borrow_mut(|issued| issued.entry(key).or_insert_with(|| credentials.issue(keys, EPOCH).unwrap()).clone())
}

fn arguments(container: &Value) -> Vec<&str> {
    container["command"].as_array().unwrap().iter().skip(4).filter_map(Value::as_str).collect()
}

impl Sim {
    /// From the leader, or else from any member that answers.
    pub fn back_up(&mut self, seen: &Observed, to: &Destination) -> Result<String, ActionError> {
        let (at, _) = seen
            .etcd
            .reports
            .iter()
            .max_by_key(|(_, report)| (report.healthy, report.leads))
            .ok_or(retry("no member answers"))?;
        let (_, data) =
            self.folder_at(at.0).and_then(|folder| self.etcd.read(folder)).ok_or(retry("no member answers"))?;
        let snapshot = format!("{}-{}", data.cluster, data.writes.len());
        let contents = reconcile::backup_contents(seen, data.writes.len() as u64, Vec::new())
            .map_err(|error| retry(&error.to_string()))?;
        if matches!(to, Destination::New(_)) && self.files.contains_key(&to.name()) {
            return Err(ActionError::Fatal(Failure::new(Reason::Failed, "the file exists")));
        }
        let data = data.clone();
        self.check_keys_open(&contents.keys.0, &data.encrypted, "a backup");
        self.files.insert(
            to.name(),
            (Backup { contents, snapshot: snapshot.clone(), size: 1 << 20, repository: None }, data),
        );
        Ok(snapshot)
    }

    pub fn has_room(&self, claim: &str) -> Result<(), Failure> {
        let is_full = self.volume_of(ordinal(claim).unwrap()).is_some_and(|volume| self.etcd.disks[&volume].is_full);
        if is_full { Err(Failure::stuck(format!("claim {claim} has too little room"))) } else { Ok(()) }
    }

    /// It goes by the helper pod's arguments, as the real one does.
    fn load_data(&mut self, pod: &Value) -> Result<(), ActionError> {
        let at = self.schedule_helper(pod);
        let volume =
            self.volume_of(at).filter(|volume| self.is_reachable(volume)).ok_or(retry("the pod cannot start"))?;
        let first = &pod["spec"]["initContainers"][0];
        let from_file = |path: &str| {
            let (backup, data) = &self.files[path];
            Data { snapshot: Some(backup.snapshot.clone()), ..data.clone() }
        };
        let data = match first["name"].as_str().unwrap() {
            "copy" => {
                let missing = ActionError::Fatal(Failure::stuck("the member's folder has no database"));
                self.etcd.read(&(volume.clone(), arguments(first)[1].into())).ok_or(missing)?.1.clone()
            }
            "fetch" => from_file(&format!("restic:{}", arguments(first)[1])),
            _ => from_file(self.session.archive.as_ref().unwrap()),
        };
        let folder = (volume, arguments(&pod["spec"]["containers"][0])[1].to_owned());
        self.check_loading(&folder);
        let cluster = self.etcd.new_cluster("", &[at], data);
        self.oracle.loaded.insert(cluster);
        self.etcd.join(cluster, at, &folder).unwrap();
        Ok(())
    }

    fn prune_data_dirs(&mut self, pod: &Value) {
        let at = ordinal(pod["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"].as_str().unwrap()).unwrap();
        let (words, volume) = (arguments(&pod["spec"]["containers"][0]), self.volume_of(at).unwrap());
        let is_kept =
            |path: &String| path.strip_prefix(&format!("{}/", words[0])).is_none_or(|name| words[1..].contains(&name));
        let before = self.etcd.disks[&volume].clone();
        self.etcd.disks.get_mut(&volume).unwrap().folders.retain(|path, _| is_kept(path));
        self.check_pruning(&before, &volume, at);
    }

    pub fn act(&mut self, action: &Action, seen: &Observed) -> Outcome {
        let live = |manifest: &Manifest| seen.find(manifest.kind, &manifest.name);
        let no_answer = || retry("the plane does not answer");
        match action {
            Action::SaveRecord(record) => match seen.stored_record() {
                Some(read) => self.api.replace(record.to_object(), read)?,
                None => drop(self.api.create(record.to_object())?),
            },
            Action::Apply(manifest) | Action::ApplyEtcdSet { manifest, .. } => {
                self.api.apply(&manifest.body, live(manifest))?
            }
            Action::Create(manifest) => drop(self.api.create(manifest.body.clone())?),
            Action::Issue(credentials) => {
                let secret = issue(credentials, &Keys::from(seen.keys().unwrap()), seen.id.as_ref().unwrap());
                self.api.apply(&secret.body, live(&secret))?;
            }
            Action::Patch(target, patch) => self.api.patch(target, &patch.to_json(target), "ctl")?,
            Action::Delete(target, mode) => drop(self.api.delete(target, *mode)),
            Action::RestartApiServer(pod) => self.api.delete(pod, reconcile::DeleteMode::Cascade)?,
            Action::Etcd { via, change } if self.refuses_as_unhealthy(via.0, *change) => {
                let is_reported =
                    seen.completed.iter().any(|step| matches!(step, CompletedStep::RefusedAsUnhealthy(_)));
                let step = (!is_reported).then(|| CompletedStep::RefusedAsUnhealthy(seen.member_pod_uids()));
                return step.map(Some).ok_or(retry("etcdserver: unhealthy cluster"));
            }
            Action::Etcd { via, change } => self.change_etcd(via.0, *change).ok_or(retry("etcd refuses"))?,
            Action::PlaneApi(PlaneApiChange::SetUp(setup)) => {
                self.commit(|data| {
                    (data.setup, data.features, data.lacks_admins) =
                        (Some(setup.digest.clone()), setup.features.clone(), false)
                })
                .ok_or_else(no_answer)?;
            }
            Action::PlaneApi(PlaneApiChange::ReadAll { .. }) => {
                if !self.is_readable(self.reached().ok_or_else(no_answer)?) {
                    return Err(ActionError::Fatal(Failure::stuck("the backup's secrets cannot be read here")));
                }
            }
            Action::PlaneApi(
                PlaneApiChange::FreeLease { .. } | PlaneApiChange::ResetTrust(_) | PlaneApiChange::RenewTokens(_),
            ) => {}
            Action::PlaneApi(PlaneApiChange::Grant(grant)) => {
                self.commit(|data| data.grants = vec![grant.clone()]).ok_or_else(no_answer)?
            }
            Action::PlaneApi(PlaneApiChange::Revoke(_)) => {
                self.commit(|data| data.grants.clear()).ok_or_else(no_answer)?
            }
            Action::PlaneApi(PlaneApiChange::CreateToken(token, _)) => {
                self.commit(|data| data.tokens = vec![token.clone()]).ok_or_else(no_answer)?
            }
            Action::PlaneApi(PlaneApiChange::DeleteToken(_)) => {
                self.commit(|data| data.tokens.clear()).ok_or_else(no_answer)?
            }
            Action::Rewrite { writer, .. } => {
                let writers = self.writers();
                self.commit(|data| data.freed.extend(std::mem::replace(&mut data.encrypted, writers.clone())))
                    .ok_or_else(no_answer)?;
                if writers != [writer.as_ref().map(|writer| writer.key.clone()).unwrap_or_default()].into() {
                    return Err(retry("some are still stored the old way"));
                }
            }
            Action::Backup(to) => return Ok(Some(CompletedStep::BackedUp(self.back_up(seen, to)?))),
            Action::Snapshot(pod) => {
                let saved = self.save_snapshot(&pod.body).ok_or(retry("the pod fails"))?;
                return Ok(Some(CompletedStep::SavedSnapshot(saved)));
            }
            Action::LoadData { pod, space_check, claim, .. } => {
                space_check.iter().try_for_each(|_| self.has_room(claim))?;
                self.load_data(&pod.body)?
            }
            Action::PruneDataDirs { pod, .. } => self.prune_data_dirs(&pod.body),
            Action::Provision(pod) => _ = self.schedule_helper(&pod.body),
            Action::Compare(_) | Action::MarkPrefix(_) => unreachable!("no command here names an external etcd"),
        }
        Ok(None)
    }
}
