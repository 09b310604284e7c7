//! What people have changed on the host by hand, and what a draft does about it.

use std::collections::{BTreeMap, BTreeSet};

use super::{diff, draft::Draft};
use crate::{
    failure::Failure,
    observed::{Kind, Observed},
    reconcile::{Addition, health},
    render::{EVICTION_POLICY, RenderContext},
    words::listed,
};

#[derive(Default)]
pub struct Drift {
    /// The objects to apply again.
    pub edited: BTreeSet<(Kind, String)>,
    /// The additions to remove.
    pub additions: BTreeMap<(Kind, String), Vec<Addition>>,
    /// A warning for each workload whose additions stay.
    pub left: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnAddition {
    Ignore,
    Warn,
    Remove,
}

impl Draft {
    pub(super) fn drift(
        &mut self,
        on_addition: OnAddition,
        context: &RenderContext,
        seen: &Observed,
    ) -> Result<Drift, Failure> {
        let mut drift = Drift::default();
        let (Some(record), Some(spec), Some(target), None) =
            (&seen.record, seen.spec(), self.target().cloned(), &self.purge)
        else {
            return Ok(drift);
        };
        let keeps_policy = target.etcd.pvc_delete_policy == spec.etcd.pvc_delete_policy;
        for manifest in self.manifests(spec, record, context)? {
            let live = seen.find(manifest.kind, &manifest.name);
            let mut fields = live.map(|live| diff::hand_edits(&manifest, live)).unwrap_or_default();
            fields.retain(|field| {
                (!field.contains("RetentionPolicy") || keeps_policy) && !field.contains(EVICTION_POLICY)
            });
            if !fields.is_empty() {
                self.preview
                    .warnings
                    .push(format!("{manifest} was edited by hand, and this overwrites {}", fields.join(", ")));
                drift.edited.insert((manifest.kind, manifest.name));
            }
        }
        // Against the target, which may have taken them in.
        for manifest in self.manifests(&target, &self.initial_record, context)? {
            let Some(live) = seen.find(manifest.kind, &manifest.name) else { continue };
            let (additions, key) = (Addition::all(&manifest, live), (manifest.kind, manifest.name.clone()));
            let what = format!("{manifest} has {} added by hand", listed(&additions));
            let revision =
                live.body["spec"]["template"]["metadata"]["annotations"][crate::format::names::REVISION].as_str();
            match on_addition {
                OnAddition::Remove if !additions.is_empty() => {
                    self.preview.warnings.push(format!("{what}, which this removes"));
                    // etcd's members restart for a template that was edited.
                    drift.edited.insert(key.clone());
                    drift.additions.insert(key, additions);
                }
                _ if live.part("/spec/paused") && revision != manifest.pod_revision() => {
                    return Err(health::paused_deployment(live.name(), seen));
                }
                OnAddition::Warn if !additions.is_empty() => {
                    drift.left.push(format!("{what}, which only --reset removes"))
                }
                OnAddition::Ignore | OnAddition::Warn | OnAddition::Remove => {}
            }
        }
        self.preview.warnings.extend(drift.left.clone());
        Ok(drift)
    }
}
