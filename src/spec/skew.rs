//! Which changes of version and of settings existing data allows.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Minor, Release, Spec, Storage, Version};

/// The versions that have had the data in their hands. A failed upgrade can leave these ahead of the spec.
#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LastRunVersions {
    /// The oldest version among the members.
    pub etcd: Option<Version>,
    /// The newest API server that has started.
    pub kubernetes: Option<Version>,
    /// The last release that all of Karmada's components ran.
    pub karmada: Option<Version>,
}

impl LastRunVersions {
    /// With each newer minor of `spec` in place of a known one.
    pub fn or_newer(self, spec: &Spec) -> Self {
        let newer = |release: Release| {
            let (known, next) = (self.of(release)?, spec.running_version(release));
            Some(if next.line > known.line { next } else { known })
        };
        Self { etcd: newer(Release::Etcd), kubernetes: newer(Release::Kubernetes), ..self }
    }

    pub fn of(self, release: Release) -> Option<Version> {
        match release {
            Release::Etcd => self.etcd,
            Release::Kubernetes => self.kubernetes,
            Release::Karmada => self.karmada,
        }
    }
}

/// The patch that every member must run before etcd leaves a release line.
fn required_patch(line: Minor) -> Option<Version> {
    [Version::new(3, 5, 32), Version::new(3, 6, 11)].into_iter().find(|required| required.line == line)
}

/// Whether etcd can take its data back to the minor of `target`, as a healthy cluster can from 3.6 on. The patch
/// must be one that a rollback can go up from again.
pub fn can_downgrade_etcd(last_run: LastRunVersions, target: &Spec) -> bool {
    let to = target.running_version(Release::Etcd);
    last_run.etcd.is_some_and(|from| from.line == to.line.next())
        && required_patch(to.line).is_none_or(|least| to >= least)
}

/// Why `target` may not run on data that `last_run` has used, each with the way to get there.
pub fn version_problems(last_run: LastRunVersions, target: &Spec) -> Vec<String> {
    let etcd = last_run.etcd.filter(|_| target.storage() != Storage::External);
    [
        last_run.kubernetes.and_then(|from| {
            step_problem(
                "Kubernetes",
                "--kubernetes-version",
                from,
                target.running_version(Release::Kubernetes),
                |_| None,
            )
        }),
        last_run.karmada.and_then(|from| {
            step_problem("Karmada", "--karmada-version", from, target.running_version(Release::Karmada), |_| None)
        }),
        etcd.and_then(|from| {
            step_problem("etcd", "--etcd-version", from, target.running_version(Release::Etcd), required_patch)
        }),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// Why the components of `target` do not suit each other. What `served` already is not held against it.
pub fn component_problems(served: &Spec, last_run: LastRunVersions, target: &Spec) -> Vec<String> {
    let versions = |spec: &Spec, component| (spec.version_of(component), spec.running_version(component.release));
    let changed = target.deployments().filter(|each| versions(served, each) != versions(target, each));
    let apart = changed.filter_map(|component| {
        let (name, (own, leading)) = (component.name, versions(target, component));
        let how = match own.line {
            line if line > leading.line => "newer than",
            line if line.next() < leading.line => "more than one minor behind",
            _ => return None,
        };
        Some(format!("{name} {own} would be {how} the {leading} that holds the data; name another image for it"))
    });
    // A minor that was only begun is no step on the way to the next.
    let begun = last_run.kubernetes.filter(|last_run| {
        served.running_version(Release::Kubernetes).line < last_run.line
            && last_run.line < target.running_version(Release::Kubernetes).line
    });
    let unfinished =
        begun.map(|last_run| format!("the upgrade to Kubernetes {} has not finished; finish it first", last_run.line));
    apart.chain(unfinished).collect()
}

fn step_problem(
    product: &str,
    flag: &str,
    from: Version,
    to: Version,
    required: fn(Minor) -> Option<Version>,
) -> Option<String> {
    if let Some(least) = required(to.line).filter(|_| to.line.next() == from.line) {
        return Some(format!(
            "{product} cannot go back from {from} to {to}; it can while it serves, with upgrade {flag} {least} or a later {}",
            to.line
        ));
    }
    if to.line < from.line {
        return Some(format!(
            "{product} cannot go back from {from} to {to}, because the data is in the newer format; stay on {}, or restore a backup taken on {}",
            from.line, to.line
        ));
    }
    let mut path = Vec::new();
    let mut line = from.line;
    while line < to.line && line.0 == to.line.0 {
        match required(line) {
            Some(required) if from < required => path.push(required.to_string()),
            None if line != from.line => path.push(format!("{line}.x")),
            _ => {}
        }
        line = line.next();
    }
    (!path.is_empty()).then(|| {
        format!(
            "{product} cannot go from {from} straight to {to}; upgrade with {flag} {}, then {to}",
            path.join(", then ")
        )
    })
}

/// Settings that are part of the data, and so cannot follow `target`.
pub fn fixed_problems(current: &Spec, target: &Spec) -> Vec<String> {
    let fixed = [
        ("profile", current.profile.to_string(), target.profile.to_string(), "it decides what the data means"),
        (
            "Service range",
            current.service_cidr.to_string(),
            target.service_cidr.to_string(),
            "stored Services have addresses in it",
        ),
        ("token issuer", current.token_issuer.clone(), target.token_issuer.clone(), "issued tokens name it"),
        ("key prefix", current.etcd.key_prefix.clone(), target.etcd.key_prefix.clone(), "the plane would look empty"),
        (
            "storage mode",
            current.etcd.storage_mode.to_string(),
            target.etcd.storage_mode.to_string(),
            "the data would stay behind",
        ),
    ];
    let mut found: Vec<_> = fixed
        .into_iter()
        .filter(|(_, from, to, _)| from != to)
        .map(|(what, from, to, why)| {
            format!("the {what} is fixed at install ({why}), so it cannot go from {from} to {to}")
        })
        .collect();
    if current.storage() == Storage::External && target.storage() != Storage::External {
        found.push(
            "the plane's data is in an external etcd, and would stay behind there; keep its servers in the settings"
                .into(),
        );
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::Profile;

    fn problems(etcd: (&str, &str), kubernetes: (&str, &str)) -> String {
        let mut target = Spec::defaults(Profile::Kubernetes);
        target.etcd.version = etcd.1.parse().unwrap();
        target.kubernetes_version = kubernetes.1.parse().unwrap();
        let last_run =
            LastRunVersions { etcd: etcd.0.parse().ok(), kubernetes: kubernetes.0.parse().ok(), karmada: None };
        version_problems(last_run, &target).join("\n")
    }

    #[test]
    fn kubernetes_moves_one_minor_at_a_time() {
        let kubernetes = |from, to| problems(("", "3.5.33"), (from, to));
        assert_eq!(kubernetes("1.33.4", "1.34.3"), "");
        assert_eq!(kubernetes("1.34.3", "1.34.1"), "");
        assert!(kubernetes("1.31.0", "1.34.3").ends_with("--kubernetes-version 1.32.x, then 1.33.x, then 1.34.3"));
        assert!(kubernetes("1.34.0", "1.33.9").contains("cannot go back"));
    }

    #[test]
    fn etcd_passes_its_stepping_stones() {
        let etcd = |from, to| problems((from, to), ("", "1.34.3"));
        for (from, to) in [("3.5.16", "3.5.30"), ("3.5.30", "3.5.16"), ("3.5.32", "3.6.5"), ("3.6.11", "3.7.1")] {
            assert_eq!(etcd(from, to), "");
        }
        assert!(etcd("3.5.31", "3.6.14").ends_with("--etcd-version 3.5.32, then 3.6.14"));
        assert!(etcd("3.5.33", "3.7.1").ends_with("--etcd-version 3.6.11, then 3.7.1"));
        assert!(etcd("3.5.16", "3.7.1").ends_with("3.5.32, then 3.6.11, then 3.7.1"));
        assert!(etcd("3.6.5", "3.5.33").contains("cannot go back"));
    }
}
