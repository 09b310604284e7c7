//! etcd ignores flags beside a config file, and ignores unknown keys in it. So an extra argument is
//! accepted only if it is known to work as a key, and is given the type that the file wants.

use serde_json::{Value, json};

use super::{ArgumentValues, HumanDuration};

#[derive(Clone, Copy)]
enum Type {
    Number,
    Switch,
    Text,
    List,
    /// Nanoseconds in the file.
    Duration,
}

const TUNABLE: [(&str, Type); 29] = [
    ("auto-compaction-mode", Type::Text),
    ("auto-compaction-retention", Type::Text),
    ("backend-batch-interval", Type::Duration),
    ("backend-batch-limit", Type::Number),
    ("backend-bbolt-freelist-type", Type::Text),
    ("cipher-suites", Type::List),
    ("election-timeout", Type::Number),
    ("enable-pprof", Type::Switch),
    ("experimental-corrupt-check-time", Type::Duration),
    ("experimental-initial-corrupt-check", Type::Switch),
    ("experimental-warning-apply-duration", Type::Duration),
    ("experimental-watch-progress-notify-interval", Type::Duration),
    ("feature-gates", Type::Text),
    ("grpc-keepalive-interval", Type::Duration),
    ("grpc-keepalive-min-time", Type::Duration),
    ("grpc-keepalive-timeout", Type::Duration),
    ("heartbeat-interval", Type::Number),
    ("log-level", Type::Text),
    ("max-concurrent-streams", Type::Number),
    ("max-request-bytes", Type::Number),
    ("max-snapshots", Type::Number),
    ("max-txn-ops", Type::Number),
    ("max-wals", Type::Number),
    ("metrics", Type::Text),
    ("snapshot-count", Type::Number),
    ("tls-max-version", Type::Text),
    ("tls-min-version", Type::Text),
    ("warning-apply-duration", Type::Duration),
    ("watch-progress-notify-interval", Type::Duration),
];

pub fn to_config(key: &str, values: &ArgumentValues) -> Result<Value, String> {
    let Some((_, kind)) = TUNABLE.iter().find(|(known, _)| *known == key) else {
        let known: Vec<_> = TUNABLE.iter().map(|(known, _)| *known).collect();
        return Err(format!("{key:?} is not an etcd argument that can be changed; these are: {}", known.join(", ")));
    };
    if values.0.is_empty() || (values.0.len() > 1 && !matches!(kind, Type::List) && key != "feature-gates") {
        return Err(format!("etcd's {key} takes one value, and not {}", values.0.len()));
    }
    let value = values.0.join(",");
    let wrong = |wanted: &str| format!("etcd's {key} cannot be {value:?}; give {wanted}");
    match kind {
        Type::Text => Ok(json!(value)),
        Type::List => Ok(json!(value.split(',').collect::<Vec<&str>>())),
        Type::Number => value.parse::<u64>().map(Value::from).map_err(|_| wrong("a whole number")),
        Type::Switch if value.is_empty() => Ok(json!(true)),
        Type::Switch => value.to_ascii_lowercase().parse::<bool>().map(Value::from).map_err(|_| wrong("true or false")),
        Type::Duration => value
            .parse::<HumanDuration>()
            .map(|duration| json!(duration.0.as_nanos() as u64))
            .map_err(|_| wrong("a duration such as 5s")),
    }
}
