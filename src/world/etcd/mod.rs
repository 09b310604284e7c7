//! etcd, through a tunnel with mutual TLS.

mod change;
mod client;
mod keys;
mod messages;
mod probe;

pub use self::{
    change::send_change,
    client::{Client, Identity},
    probe::Members,
};
