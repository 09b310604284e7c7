//! What the working parts tell whoever is watching. Only `ui` turns it into output.

use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    Doing(String),
    /// Shown with `-v`.
    Detail(String),
    Waiting(String),
    /// Why the present wait goes on.
    Stall(String),
    Warning(String),
    Transfer {
        what: &'static str,
        done: u64,
        total: u64,
    },
    /// From the plane in this namespace, where a command works on many.
    Of(String, Box<Event>),
    /// Nothing is under way any more.
    Idle,
}

pub type Events = Arc<dyn Fn(Event) + Send + Sync>;
