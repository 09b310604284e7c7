//! Statuses in Prometheus' text format. Alerts depend on the names.

use std::fmt::Write;

use jiff::Timestamp;
use serde_json::json;

use super::Status;
use crate::{format::Phase, observed::Alarm};

/// The labels beside `namespace`, and the value.
type Sample = (Vec<(&'static str, String)>, i64);
type Gauge = (&'static str, &'static str, fn(&Status) -> Vec<Sample>);

fn one(value: Option<impl Into<i64>>) -> Vec<Sample> {
    Vec::from_iter(value.map(|value| (Vec::new(), value.into())))
}

fn of_members(status: &Status, value: fn(&super::status::MemberStatus) -> Option<u64>) -> Vec<Sample> {
    let members = status.members.iter();
    members.filter_map(|member| Some((vec![("member", member.name.clone())], value(member)?.cast_signed()))).collect()
}

fn of_components(status: &Status, value: fn(&super::status::ComponentStatus) -> i64) -> Vec<Sample> {
    status
        .components
        .iter()
        .map(|component| (vec![("component", component.name.to_owned())], value(component)))
        .collect()
}

fn info(status: &Status) -> Vec<Sample> {
    let summary = json!(status.summary);
    let labels = [
        ("id", "id"),
        ("profile", "profile"),
        ("phase", "phase"),
        ("kubernetes_version", "kubernetesVersion"),
        ("etcd_version", "etcdVersion"),
        ("karmada_version", "karmadaVersion"),
    ];
    let known = labels.into_iter().filter_map(|(label, field)| Some((label, summary[field].as_str()?.to_owned())));
    vec![(known.collect(), 1)]
}

const GAUGES: &[Gauge] = &[
    ("plane_info", "Always 1.", info),
    ("plane_healthy", "Whether status finds no problem.", |status| one(Some(status.healthy))),
    ("plane_stopped", "Whether the plane is paused, or only its data is retained.", |status| {
        let is_paused = status.summary.phase == Some(Phase::Paused) && status.healthy;
        one(Some(is_paused || status.summary.phase == Some(Phase::Retained)))
    }),
    ("certificates_expiry_timestamp_seconds", "When the first certificate ends.", |status| {
        one(status.certificates_expire.map(Timestamp::as_second))
    }),
    ("snapshots_scheduled", "Whether snapshots have a schedule.", |status| {
        one(Some(status.snapshot_schedule.is_some()))
    }),
    ("last_snapshot_timestamp_seconds", "When the last snapshot was saved.", |status| {
        one(status.last_snapshot.as_ref().map(|last| last.time.as_second()))
    }),
    ("etcd_quota_bytes", "The size at which etcd stops taking writes.", |status| {
        one(status.quota.map(|quota| quota.0.cast_signed()))
    }),
    ("etcd_alarm", "Whether etcd has raised the alarm.", |status| {
        let alarms = [(Alarm::NoSpace, "NOSPACE"), (Alarm::Corrupt, "CORRUPT")]
            .into_iter()
            .filter(|_| !status.members.is_empty());
        alarms.map(|(alarm, name)| (vec![("alarm", name.to_owned())], status.alarms.contains(&alarm).into())).collect()
    }),
    ("etcd_member_healthy", "Whether the member serves.", |status| {
        of_members(status, |member| Some(member.healthy.into()))
    }),
    ("etcd_member_leader", "Whether the member leads.", |status| {
        of_members(status, |member| Some(member.leader.into()))
    }),
    ("etcd_size_bytes", "The size of the member's database.", |status| of_members(status, |member| member.size_bytes)),
    ("etcd_size_in_use_bytes", "What a defragmentation would leave of it.", |status| {
        of_members(status, |member| member.size_in_use_bytes)
    }),
    ("component_replicas", "The pods that the component should have.", |status| {
        of_components(status, |component| component.replicas.into())
    }),
    ("component_ready_replicas", "Those that are ready.", |status| {
        of_components(status, |component| component.ready as i64)
    }),
];

fn family<'a>(text: &mut String, name: &str, help: &str, samples: impl IntoIterator<Item = (Option<&'a str>, Sample)>) {
    let _ = writeln!(text, "# HELP ctl_{name} {help}\n# TYPE ctl_{name} gauge");
    for (namespace, (labels, value)) in samples {
        let labels = namespace.map(|name| ("namespace", name.to_owned())).into_iter().chain(labels);
        let escaped = |value: &str| value.replace('\\', r"\\").replace('"', "\\\"").replace(char::is_control, " ");
        let labels = Vec::from_iter(labels.map(|(label, value)| format!("{label}=\"{}\"", escaped(&value)))).join(",");
        let _ =
            writeln!(text, "ctl_{name}{} {value}", if labels.is_empty() { labels } else { format!("{{{labels}}}") });
    }
}

/// Each plane by its namespace, with `None` for one that could not be read.
pub fn text(planes: &[(&str, Option<&Status>)], now: Timestamp) -> String {
    let mut text = String::new();
    family(&mut text, "status_timestamp_seconds", "When this was written.", [(None, (Vec::new(), now.as_second()))]);
    let readable = planes.iter().map(|(namespace, status)| (Some(*namespace), (Vec::new(), status.is_some().into())));
    family(&mut text, "plane_readable", "Whether the plane could be read.", readable);
    for (name, help, samples) in GAUGES {
        let of_plane = |(namespace, status): &(_, Option<&Status>)| {
            Vec::from_iter(status.iter().flat_map(|status| samples(status)).map(|sample| (Some(*namespace), sample)))
        };
        family(&mut text, name, help, planes.iter().flat_map(of_plane));
    }
    text
}
