//! Who may use a key prefix in an external etcd. A marker there, outside every prefix, names the plane.

use std::collections::BTreeMap;

use crate::{failure::Failure, format::PlaneId};

pub const MARKERS: &str = "/ctl.internal/planes";

/// What the keys of a plane start with. The API server adds the slashes that are missing.
pub fn folder(prefix: &str) -> String {
    format!("/{}/", prefix.trim_matches('/'))
}

/// Where a resource such as `works.work.karmada.io` can be stored, in the order in which to look.
pub fn folders_of(prefix: &str, resource: &str) -> Vec<String> {
    let (plural, group) = resource.split_once('.').unwrap_or((resource, ""));
    let built_in = match plural {
        "services" => "services/specs",
        "endpoints" => "services/endpoints",
        "nodes" => "minions",
        "ingresses" => "ingress",
        "replicationcontrollers" => "controllers",
        other => other,
    };
    let custom = group.contains('.').then(|| format!("{group}/{plural}"));
    let built_in = (custom.is_none() || group.ends_with(".k8s.io")).then(|| built_in.to_owned());
    custom.into_iter().chain(built_in).map(|path| format!("{}{path}/", folder(prefix))).collect()
}

#[derive(Debug, Default)]
pub struct PrefixUsers {
    /// By `folder`.
    pub marked: BTreeMap<String, PlaneId>,
    /// Whether there are keys in the folder that was asked about.
    pub holds_keys: bool,
}

/// What the plane's folder may hold already.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expect {
    Nothing,
    /// A copy of the plane's own data.
    Copy,
    /// What another plane left.
    Anything,
    /// The data that this plane has written, and nothing else will do.
    Own,
}

pub fn admit(id: &PlaneId, prefix: &str, prefix_users: &PrefixUsers, expect: Expect) -> Result<(), Failure> {
    let own = folder(prefix);
    let is_marked = prefix_users.marked.get(&own) == Some(id);
    if expect == Expect::Own && !(is_marked && prefix_users.holds_keys) {
        let failure = Failure::refused(format!("the external etcd does not hold this plane's data under {own}"));
        return Err(failure.hint("name servers of the cluster that holds it, and the plane's own key prefix"));
    }
    if is_marked {
        return Ok(());
    }
    let conflicts = |(other, _): &(&String, &PlaneId)| {
        if **other == own { expect != Expect::Anything } else { other.starts_with(&own) || own.starts_with(*other) }
    };
    let message = match prefix_users.marked.iter().find(conflicts) {
        Some((other, plane)) => format!("the external etcd's key prefix {other} is used by plane {plane}"),
        None if prefix_users.holds_keys && expect == Expect::Nothing => {
            format!("the external etcd already has keys under {own}, which another plane may be using")
        }
        None => return Ok(()),
    };
    Err(Failure::refused(message).hint("choose another with --external-etcd-key-prefix; if that plane is gone and its data is to be served, add --external-etcd-take-over"))
}

#[cfg(test)]
mod tests {
    use super::{Expect::*, *};

    #[test]
    fn a_prefix_has_one_user() {
        let id = |name: &str| PlaneId(name.into());
        let admits = |plane, prefix, holds_keys, expect| {
            let prefix_users = PrefixUsers { marked: [("/a/b/".to_owned(), id("old"))].into(), holds_keys };
            admit(&id(plane), prefix, &prefix_users, expect).is_ok()
        };
        assert!(admits("old", "a/b", true, Nothing));
        assert!(admits("new", "/a/bc", false, Nothing));
        assert!(admits("new", "/other", true, Copy));
        assert!(admits("new", "/a/b", true, Anything));
        for prefix in ["/a/b", "/a/b/", "/a", "/a/b/c"] {
            assert!(!admits("new", prefix, false, Nothing) && !admits("new", prefix, false, Copy), "{prefix}");
        }
        assert!(!admits("new", "/a", false, Anything));
        assert!(!admits("new", "/other", true, Nothing));
        assert!(admits("old", "/a/b", true, Own));
        assert!(
            !admits("old", "/a/b", false, Own)
                && !admits("old", "/other", true, Own)
                && !admits("new", "/a/b", true, Own)
        );
    }
}
