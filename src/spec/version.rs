//! Release numbers, of what `ctl` installs and of hosts.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde_with::{DeserializeFromStr, SerializeDisplay};

/// A release such as 1.34.3.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, SerializeDisplay, DeserializeFromStr, JsonSchema)]
#[schemars(with = "String")]
pub struct Version {
    pub line: Minor,
    pub patch: u32,
}

/// A release line such as 1.34.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, SerializeDisplay)]
pub struct Minor(pub u32, pub u32);

impl Version {
    pub const fn new(major: u32, minor: u32, patch: u32) -> Self {
        Self { line: Minor(major, minor), patch }
    }

    /// What the tag says, as in `etcd:3.6.6-0`.
    pub fn of_image(image: &str) -> Option<Self> {
        image.split('@').next()?.rsplit_once(':')?.1.split('-').next()?.parse().ok()
    }

    /// This release of etcd, or the first supported one of its line. Those read each other's data.
    pub fn supported_etcd(self) -> Self {
        [Self::new(3, 5, 13), Self::new(3, 6, 5)]
            .into_iter()
            .find(|first| first.line == self.line)
            .map_or(self, |first| self.max(first))
    }
}

impl Minor {
    pub const OLDEST_KARMADA: Self = Self(1, 16);
    /// From here on, the values Immediately and Graciously are refused.
    pub const KARMADA_NEW_PURGE_MODES: Self = Self(1, 19);
    pub const OLDEST_HOST: Self = Self(1, 21);
    /// From here on, hosts honour `persistentVolumeClaimRetentionPolicy` unless its gate is turned off.
    pub const NATIVE_RETENTION: Self = Self(1, 27);

    /// And `unhealthyPodEvictionPolicy`. On hosts that lack a field, applying it fails.
    pub const UNHEALTHY_POD_EVICTION: Self = Self(1, 27);
    /// From here on, a CronJob's schedule can begin with `CRON_TZ`, until it has a field for that.
    pub const CRON_TZ: Self = Self(1, 22);
    pub const CRON_JOB_TIME_ZONE: Self = Self(1, 27);
    pub const MIN_DOMAINS: Self = Self(1, 30);
    /// From here on, a host can have TLSRoute as `v1`.
    pub const STANDARD_TLS_ROUTE: Self = Self(1, 31);
    /// From here on, kubeadm reads `v1beta4`.
    pub const KUBEADM_V1BETA4: Self = Self(1, 31);
    /// From here on, a WebSocket to a pod needs the verb `create` too.
    pub const WEBSOCKETS_CREATE: Self = Self(1, 35);
    /// From here on, an API server takes a Service range of more than 20 bits.
    pub const LARGE_SERVICE_RANGE: Self = Self(1, 34);

    pub fn next(self) -> Self {
        Self(self.0, self.1.saturating_add(1))
    }

    /// Reads the two numbers of `/version`, where vendors write `27+`.
    pub fn from_parts(major: &str, minor: &str) -> Option<Self> {
        let leading = |text: &str| -> Option<u32> { text.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok() };
        Some(Self(leading(major)?, leading(minor)?))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}.{}", self.line, self.patch)
    }
}

impl fmt::Display for Minor {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}.{}", self.0, self.1)
    }
}

impl FromStr for Version {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = |part: &str| -> Option<u32> { part.parse().ok().filter(|_| !part.starts_with('+')) };
        let parts: Option<Vec<u32>> = text.strip_prefix(['v', 'V']).unwrap_or(text).split('.').map(number).collect();
        match parts.as_deref() {
            Some(&[major, minor, patch]) => Ok(Self::new(major, minor, patch)),
            Some(&[_, _]) => Err(format!("{text:?} lacks its patch number; name a full release, such as {text}.0")),
            _ => Err(format!("{text:?} is not a version; write three numbers, X.Y.Z")),
        }
    }
}

impl FromStr for Minor {
    type Err = String;

    /// Only the numbers count: under semver, `v1.27.0-eks-1` would sort below 1.27.
    fn from_str(text: &str) -> Result<Self, String> {
        text.trim_start_matches('v')
            .split_once('.')
            .and_then(|(major, rest)| Self::from_parts(major, rest))
            .ok_or_else(|| format!("{text:?} is not a version; write two numbers, such as 1.27"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn vendor_versions_fall_on_the_right_side_of_1_27() {
        for (text, native) in [
            ("v1.27.0-eks-1", true),
            ("v1.27.0-gke.1", true),
            ("v1.27.6+f67aeb3", true),
            ("1.27+", true),
            ("v1.100.0", true),
            ("v1.26.9+k3s1", false),
            ("v1.26.15", false),
            ("v1.3.0", false),
        ] {
            assert_eq!(text.parse::<Minor>().unwrap() >= Minor::NATIVE_RETENTION, native, "{text}");
        }
        assert_eq!(Minor::from_parts("1", "27+"), Some(Minor(1, 27)));
        assert_eq!(Minor::from_parts("", ""), None);
    }

    #[test]
    fn a_release_has_three_numbers() {
        assert_eq!("v1.34.3".parse(), Ok(Version::new(1, 34, 3)));
        assert!("1.30".parse::<Version>().unwrap_err().contains("1.30.0"));
        for text in ["", "latest", "1.2.3.4", "1.+2.3", "1.34.3-rc.1"] {
            assert!(text.parse::<Version>().is_err(), "{text}");
        }
    }
}
