//! `--snapshot-schedule`, `--snapshot-repository`, `--snapshot-secret` and `--snapshot-keep`.

use std::{fmt, str::FromStr, time::Duration};

use croner::{Cron, parser::CronParser};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ResourceRequirements;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay, skip_serializing_none};

use super::{Spec, Storage, validate};

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Snapshots {
    /// Five fields as in cron, or a word such as @hourly, in UTC.
    pub schedule: Option<Schedule>,
    /// As restic spells it, or pvc:NAME for a claim of your own.
    pub repository: Option<RepositoryUrl>,
    /// Your own Secret, with RESTIC_PASSWORD and the store's variables.
    pub secret: Option<String>,
    /// Unset means last=24,daily=7,weekly=4.
    pub keep: Option<Keep>,
    /// Of the pods that take a snapshot. Unset means those of etcd.
    pub resources: Option<ResourceRequirements>,
}

impl Snapshots {
    pub fn is_unset(&self) -> bool {
        *self == Self::default()
    }
}

/// All that it takes to open a restic repository from a namespace.
#[derive(Clone, Debug, PartialEq)]
pub struct Repository {
    pub url: RepositoryUrl,
    pub secret: String,
}

impl Spec {
    pub fn repository(&self) -> Option<Repository> {
        Some(Repository { url: self.snapshots.repository.clone()?, secret: self.snapshots.secret.clone()? })
    }

    pub fn unfit_for_snapshots(&self) -> Option<String> {
        let why = "ctl takes no snapshots of an external etcd, because one would hold the data of all who use it; back that up with its own tools, and add --no-snapshot-repository";
        (self.storage() == Storage::External && !self.snapshots.is_unset()).then(|| why.to_owned())
    }
}

/// A schedule that a CronJob takes.
#[derive(Clone, Debug, SerializeDisplay, DeserializeFromStr, JsonSchema)]
#[schemars(with = "String")]
pub struct Schedule {
    text: String,
    cron: std::sync::Arc<Cron>,
}

impl PartialEq for Schedule {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Schedule {
    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        let from = chrono::DateTime::from_timestamp(time.as_second(), 0)?;
        Timestamp::from_second(self.cron.find_next_occurrence(&from, false).ok()?.timestamp()).ok()
    }

    /// The shortest time between two runs, as far as the first few show it.
    pub fn period(&self) -> Duration {
        let runs = std::iter::successors(self.next_after(Timestamp::UNIX_EPOCH), |run| self.next_after(*run));
        let runs = Vec::from_iter(runs.take(10));
        runs.windows(2).map(|pair| pair[1].duration_since(pair[0]).unsigned_abs()).min().unwrap_or_default()
    }
}

impl FromStr for Schedule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const NAMES: &str = "jan feb mar apr may jun jul aug sep oct nov dec sun mon tue wed thu fri sat";
        let wrong =
            |why: &str| format!("{text:?} is not a schedule, because {why}; write one like '0 * * * *' or @daily");
        let tidy = Vec::from_iter(text.split_whitespace()).join(" ").to_ascii_lowercase();
        let pattern = match tidy.as_str() {
            "@yearly" | "@annually" => "0 0 1 1 *",
            "@monthly" => "0 0 1 * *",
            "@weekly" => "0 0 * * 0",
            "@daily" | "@midnight" => "0 0 * * *",
            "@hourly" => "0 * * * *",
            other => other,
        };
        let [.., weekdays] = <[&str; 5]>::try_from(Vec::from_iter(pattern.split(' ')))
            .map_err(|_| wrong("it does not have five fields"))?;
        // The parser knows more than Kubernetes does.
        let is_known =
            |word: &&str| word.chars().all(|c| c.is_ascii_digit()) || NAMES.split(' ').any(|name| name == *word);
        if let Some(word) = pattern.split([' ', ',', '-', '/', '*', '?']).find(|word| !is_known(word)) {
            return Err(wrong(&format!("Kubernetes does not know {word:?}")));
        }
        if weekdays.split([',', '-']).any(|day| day.split('/').next() == Some("7")) {
            return Err(wrong("Sunday is 0 in Kubernetes"));
        }
        let cron = CronParser::builder()
            .sloppy_ranges(true)
            .build()
            .parse(pattern)
            .map_err(|_| wrong("a field is out of its range"))?;
        let schedule = Self { cron: cron.into(), text: tidy };
        schedule.next_after(Timestamp::UNIX_EPOCH).map(|_| schedule).ok_or_else(|| wrong("that day never comes"))
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(out)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, SerializeDisplay, DeserializeFromStr, JsonSchema)]
#[schemars(with = "String")]
pub enum RepositoryUrl {
    /// As restic spells it.
    Store(String),
    Claim(String),
}

impl FromStr for RepositoryUrl {
    type Err = String;

    /// No message repeats the text, which may hold a password.
    fn from_str(text: &str) -> Result<Self, String> {
        let problem = match text.trim().split_once(':').unwrap_or_default() {
            (_, rest) if rest.split('/').take(3).any(|part| part.contains(':') && part.contains('@')) => {
                "a repository's URL is recorded, and must hold no password; put RESTIC_REST_USERNAME and RESTIC_REST_PASSWORD into the Secret"
            }
            ("pvc", name) if name.starts_with("etcd-data-") => {
                "a claim of etcd's would take the snapshots with it; name a claim of your own"
            }
            ("pvc", name) if validate::is_dns_name(name) => return Ok(Self::Claim(name.to_owned())),
            ("s3" | "azure" | "gs" | "b2" | "swift" | "rest", rest)
                if !rest.is_empty() && !rest.contains(|c: char| c.is_whitespace() || c.is_control()) =>
            {
                return Ok(Self::Store(text.trim().to_owned()));
            }
            _ => {
                "a repository begins with s3:, azure:, gs:, b2:, swift:, rest: or pvc:, as in s3:s3.example.com/bucket/planes"
            }
        };
        Err(problem.to_owned())
    }
}

impl fmt::Display for RepositoryUrl {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Store(url) => url.fmt(out),
            Self::Claim(name) => write!(out, "pvc:{name}"),
        }
    }
}

/// The words of restic's `--keep-*` flags, each with its value.
#[derive(Clone, Debug, PartialEq, Eq, SerializeDisplay, DeserializeFromStr, JsonSchema)]
#[schemars(with = "String")]
pub struct Keep(Vec<(String, String)>);

impl Default for Keep {
    fn default() -> Self {
        Self([("last", "24"), ("daily", "7"), ("weekly", "4")].map(|(word, value)| (word.into(), value.into())).into())
    }
}

impl Keep {
    /// None where nothing is ever forgotten, so that an append-only store will do.
    pub fn flags(&self) -> Vec<String> {
        let keeps_all = self.0.iter().any(|(word, value)| word == "last" && value == "unlimited");
        self.0.iter().filter(|_| !keeps_all).map(|(word, value)| format!("--keep-{word}={value}")).collect()
    }
}

impl FromStr for Keep {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const PERIODS: [&str; 5] = ["hourly", "daily", "weekly", "monthly", "yearly"];
        let wrong = |why: String| {
            format!("{text:?} does not say what to keep, because {why}; write last=24,daily=7,within=30d or the like")
        };
        let is_count = |value: &str| value.chars().all(|c| c.is_ascii_digit()) && value.parse::<u16>().is_ok();
        let is_duration = |value: &str| {
            value.ends_with(['y', 'm', 'd', 'h']) && value[..value.len() - 1].split(['y', 'm', 'd', 'h']).all(is_count)
        };
        let mut rules = Vec::<(String, String)>::new();
        for rule in text.to_ascii_lowercase().split(',') {
            let (word, value) =
                rule.split_once('=').map_or((rule.trim(), ""), |(word, value)| (word.trim(), value.trim()));
            let is_valid = match word.strip_prefix("within") {
                Some(period) => {
                    (period.is_empty() || period.strip_prefix('-').is_some_and(|period| PERIODS.contains(&period)))
                        && is_duration(value)
                }
                None => (word == "last" || PERIODS.contains(&word)) && (is_count(value) || value == "unlimited"),
            };
            if !is_valid {
                return Err(wrong(format!("restic has no rule {:?}", rule.trim())));
            } else if rules.iter().any(|(earlier, _)| earlier == word) {
                return Err(wrong(format!("{word} is given twice")));
            }
            rules.push((word.to_owned(), value.to_owned()));
        }
        let keeps_any =
            rules.iter().any(|(_, value)| value == "unlimited" || value.contains(|c| ('1'..='9').contains(&c)));
        if keeps_any { Ok(Self(rules)) } else { Err(wrong("it would keep none".into())) }
    }
}

impl fmt::Display for Keep {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&Vec::from_iter(self.0.iter().map(|(word, value)| format!("{word}={value}"))).join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_schedule_is_what_kubernetes_takes() {
        let sunday_noon: Timestamp = "2026-12-27T12:00:00Z".parse().unwrap();
        for (text, next, period) in [
            (" */15  * * * * ", "2026-12-27T12:15:00Z", 900),
            ("@Daily", "2026-12-28T00:00:00Z", 86_400),
            ("5/20 3 * * MON-fri", "2026-12-28T03:05:00Z", 1_200),
            ("0 0 ? * 0", "2027-01-03T00:00:00Z", 604_800),
        ] {
            let schedule: Schedule = text.parse().unwrap();
            assert_eq!(
                (schedule.next_after(sunday_noon), schedule.period().as_secs()),
                (next.parse().ok(), period),
                "{text}"
            );
        }
        for (text, why) in [
            ("0 0 * * * *", "five fields"),
            ("@every 1h", "five fields"),
            ("TZ=UTC 0 * * *", "does not know"),
            ("0 0 L * *", "does not know"),
            ("0 0 * * 5#2", "does not know"),
            ("0 0 * * 7", "Sunday"),
            ("60 * * * *", "range"),
            ("0 0 30 2 *", "never"),
        ] {
            assert!(text.parse::<Schedule>().unwrap_err().contains(why), "{text}");
        }
    }

    #[test]
    fn a_repository_outlives_the_plane_and_holds_no_password() {
        for text in
            ["s3:http://10.0.0.1:9000/bucket/a@b", "azure:container:/", "rest:https://host:8000/", "pvc:backups"]
        {
            assert_eq!(text.parse::<RepositoryUrl>().unwrap().to_string(), text);
        }
        for text in [
            "rest:https://user:hunter2@host/",
            "/tmp/hunter2",
            "local:hunter2",
            "s3:",
            "pvc:etcd-data-etcd-0",
            "pvc:A B",
        ] {
            assert!(!text.parse::<RepositoryUrl>().unwrap_err().contains("hunter2"), "{text}");
        }
    }

    #[test]
    fn the_rules_to_keep_are_restics() {
        let flags = |text: &str| text.parse::<Keep>().map(|keep| keep.flags().join(" "));
        assert_eq!(flags("Last=3, within-daily=1y2m").unwrap(), "--keep-last=3 --keep-within-daily=1y2m");
        assert_eq!(flags("daily=7,last=unlimited").unwrap(), "");
        for text in ["", "last", "last=0", "last=-1", "last=1,last=2", "within=7", "within=1w", "dayly=7", "last=é"] {
            assert!(flags(text).is_err(), "{text}");
        }
    }
}
