//! Which releases `ctl` knows, and which of them upstream still mends.

use jiff::{
    Timestamp,
    civil::{Date, date},
    tz::TimeZone,
};

use super::{Minor, Release, Spec};

pub const NEWEST_KUBERNETES: Minor = Minor(1, 37);
pub const NEWEST_ETCD: Minor = Minor(3, 7);

/// The last day of each release line, and of all before it.
const END_OF_LIFE: [(Minor, Date); 5] = [
    (Minor(1, 34), date(2026, 10, 27)),
    (Minor(1, 35), date(2027, 2, 28)),
    (Minor(1, 36), date(2027, 6, 28)),
    (Minor(1, 37), date(2027, 10, 28)),
    (Minor(3, 5), date(2027, 7, 31)),
];

impl Spec {
    /// The product, the line that runs, the newest known one, and the flag that names it.
    fn release_lines(&self) -> impl Iterator<Item = (&'static str, Minor, Minor, &'static str)> {
        let line = |release: Release| self.running_version(release).line;
        let etcd = (self.members() > 0).then(|| ("etcd", line(Release::Etcd), NEWEST_ETCD, "--etcd-version"));
        [("Kubernetes", line(Release::Kubernetes), NEWEST_KUBERNETES, "--kubernetes-version")].into_iter().chain(etcd)
    }

    /// A warning for each. An old `ctl` must not stand in the way of a security update.
    pub fn unknown_releases(&self) -> impl Iterator<Item = String> {
        self.release_lines().filter(|(_, line, newest, _)| line > newest).map(|(product, line, newest, _)| {
            format!("{product} {line} is newer than this ctl knows, and is run with the settings of {newest}")
        })
    }

    /// A warning for each.
    pub fn ended_releases(&self, now: Timestamp) -> impl Iterator<Item = String> {
        let today = now.to_zoned(TimeZone::UTC).date();
        self.release_lines().filter_map(move |(product, line, _, flag)| {
            let has_ended = |(last, day): &(Minor, Date)| last.0 == line.0 && line <= *last && *day < today;
            END_OF_LIFE.iter().any(has_ended).then(|| {
                format!("{product} {line} is past its end of life, and gets no more security fixes; name a newer one with {flag}")
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::Profile;

    #[test]
    fn the_defaults_end_one_after_the_other() {
        let ended = |day: &str| {
            Spec::defaults(Profile::Kubernetes).ended_releases(format!("{day}T12:00:00Z").parse().unwrap()).count()
        };
        assert_eq!(["2026-10-27", "2026-10-28", "2027-08-01"].map(ended), [0, 1, 2]);
    }
}
