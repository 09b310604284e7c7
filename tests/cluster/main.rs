//! The binary against real hosts. Tests that are marked as ignored run with `scripts/test --all`.

mod authority;
mod backup;
mod claims;
mod daily;
mod deleted_claims;
mod etcd;
mod external;
mod external_data;
mod faults;
mod fleet;
mod gitops;
mod hand_edits;
mod install;
mod karmada;
mod karmada_members;
mod kills;
mod kubeconfigs;
mod last_backup;
mod manual;
mod migration;
mod network_policy;
mod nodes;
mod oidc;
mod other_hosts;
mod pause;
mod permissions;
mod portable;
mod released;
mod repair;
mod restores;
mod routes;
mod scale;
mod security;
mod snapshots;
mod support;
mod terminal;
mod testbed;
mod unfinished;
mod upgrade;
mod versions;
mod volumes;
mod workers;

#[path = "../support/mod.rs"]
mod binary;
