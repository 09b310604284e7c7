//! `snapshots create`, and which of a repository's snapshots a command means.

use std::collections::BTreeMap;

use super::{
    Consent, Context,
    draft::{Draft, Purpose},
};
use crate::{
    failure::{Failure, Reason},
    format::{PlaneId, Record, Scope, Snapshot, SnapshotId, SnapshotName},
    reconcile::health,
};

pub fn no_repository(scope: &Scope) -> Failure {
    let set = scope.command("upgrade --snapshot-repository URL --snapshot-secret NAME");
    Failure::refused("the plane has no repository for snapshots").hint(format!("give it one: {set}"))
}

pub(super) fn create(context: &Context<'_>) -> Result<Draft, Failure> {
    let (record, seen) = (context.record()?, context.seen);
    let spec = record.spec().filter(|spec| spec.repository().is_some()).ok_or_else(|| no_repository(&seen.scope))?;
    let mut draft = context.in_place("Take a snapshot")?;
    if !seen.etcd.has_quorum() {
        return Err(Failure::refused("etcd has no quorum, so a snapshot might lack acknowledged writes")
            .hint(health::first_remedy(seen))
            .and_hint(format!("or take what one member has: {}", seen.scope.command("backup FILE"))));
    }
    let keep = spec.snapshots.keep.clone().unwrap_or_default();
    draft.preview.steps.extend(
        spec.snapshots.repository.iter().map(|url| format!("save the data, the keys and the settings in {url}")),
    );
    draft
        .preview
        .steps
        .extend((!keep.flags().is_empty()).then(|| format!("forget the plane's older snapshots, but for {keep}")));
    draft.preview.warnings.extend(spec.missing_from_backups());
    Ok(Draft { purpose: Purpose::Snapshot, initial_record: record.clone(), consent: Consent::Implied, ..draft })
}

/// Whose snapshots a command is about.
#[derive(Clone, Copy, Default)]
pub struct Owner<'a> {
    pub named: Option<&'a PlaneId>,
    /// Of the plane in the namespace.
    pub record: Option<&'a Record>,
}

impl Owner<'_> {
    /// Those of the plane that was named, or of the plane here and its origin. Failing these, all. Oldest first.
    pub fn select(self, mut all: Vec<Snapshot>) -> Vec<Snapshot> {
        let lineage = self
            .record
            .iter()
            .flat_map(|record| [Some(&record.id), record.origin.as_ref().map(|origin| &origin.id)])
            .flatten();
        let own = Vec::from_iter(self.named.into_iter().chain(lineage.filter(|_| self.named.is_none())));
        if self.named.is_some() || all.iter().any(|snapshot| own.contains(&&snapshot.plane)) {
            all.retain(|snapshot| own.contains(&&snapshot.plane));
        }
        all.sort_by_key(|snapshot| snapshot.time);
        all
    }

    pub fn choose(self, all: Vec<Snapshot>, name: &SnapshotName) -> Result<Snapshot, Failure> {
        let of = self.named.map(|id| format!(" of plane {id}")).unwrap_or_default();
        let missing = |what: &str| Failure::new(Reason::NotFound, format!("the repository has no snapshot{what}{of}"));
        let SnapshotName::Id(start) = name else {
            let newest =
                BTreeMap::from_iter(self.select(all).into_iter().map(|snapshot| (snapshot.plane.clone(), snapshot)));
            return match self.record.and_then(|record| newest.get(&record.id)) {
                Some(own) => Ok(own.clone()),
                None if newest.len() > 1 => Err(several_planes(newest.values())),
                None => newest.into_values().next().ok_or_else(|| missing("")),
            };
        };
        let mut matching = Self { record: None, ..self }.select(all);
        matching.retain(|snapshot| snapshot.id.0.starts_with(start));
        match matching.len() {
            2.. => Err(Failure::invalid(format!("several snapshots begin with {start}; give more of the ID"))),
            _ => matching.pop().ok_or_else(|| missing(&format!(" {start}"))),
        }
    }
}

fn several_planes<'a>(newest: impl Iterator<Item = &'a Snapshot>) -> Failure {
    let describe = |snapshot: &Snapshot| {
        format!(
            "\n{}: from namespace {}, last saved at {:.0}",
            snapshot.plane,
            snapshot.namespace.as_deref().unwrap_or("-"),
            snapshot.time
        )
    };
    Failure::refused("the repository has snapshots of several planes")
        .hint(format!("add --plane ID, with one of these:{}", String::from_iter(newest.map(describe))))
}

/// `init --from-snapshot latest` goes on with the snapshot that it began with, whatever the original has saved since.
pub fn as_begun(name: &SnapshotName, record: Option<&Record>) -> SnapshotName {
    let origin = record
        .filter(|record| !record.is_retained() && *name == SnapshotName::Latest)
        .and_then(|record| record.origin.as_ref());
    origin
        .and_then(|origin| SnapshotId::from_source(&origin.snapshot))
        .map_or_else(|| name.clone(), |id| SnapshotName::Id(id.0))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::Origin;

    #[test]
    fn latest_never_crosses_to_another_plane_unasked() {
        let all =
            [("aa11", "a", 1), ("aa22", "a", 4), ("bb11", "b", 5), ("cc11", "c", 2)].map(|(id, plane, second)| {
                Snapshot {
                    id: SnapshotId(id.into()),
                    time: jiff::Timestamp::constant(second, 0),
                    plane: PlaneId(plane.into()),
                    namespace: None,
                    before_upgrade: false,
                    size_bytes: None,
                }
            });
        let choose = |named: Option<&str>, here: Option<(&str, &str)>, name: SnapshotName| {
            let record = here.map(|(id, origin)| Record {
                origin: Some(Origin { id: PlaneId(origin.into()), snapshot: String::new() }),
                ..Record::new(PlaneId(id.into()))
            });
            let named = named.map(|id| PlaneId(id.into()));
            Owner { named: named.as_ref(), record: record.as_ref() }
                .choose(all.to_vec(), &name)
                .map(|found| found.id.0)
                .map_err(|failure| failure.reason)
        };
        assert_eq!(choose(None, None, SnapshotName::Latest), Err(Reason::CheckFailed));
        assert_eq!(choose(Some("a"), Some(("b", "x")), SnapshotName::Latest).unwrap(), "aa22");
        assert_eq!(choose(Some("x"), None, SnapshotName::Latest), Err(Reason::NotFound));
        assert_eq!(choose(None, Some(("c", "a")), SnapshotName::Latest).unwrap(), "cc11");
        assert_eq!(choose(None, Some(("x", "a")), SnapshotName::Latest).unwrap(), "aa22");
        assert_eq!(choose(None, Some(("c", "a")), SnapshotName::Id("bb".into())).unwrap(), "bb11");
        assert_eq!(choose(None, None, SnapshotName::Id("aa".into())), Err(Reason::InvalidInput));
    }
}
