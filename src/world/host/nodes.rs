//! Reads nodes. Each gives `None` to a user who may not.

use futures::future::try_join_all;
use kube::api::ListParams;

use super::{ApiError, Host, continue_token, parse, unless_forbidden};
use crate::observed::{Kind, Node};

/// Those of the names that exist.
pub async fn named(host: &Host, names: impl IntoIterator<Item = &String>) -> Result<Option<Vec<Node>>, ApiError> {
    let found = unless_forbidden(try_join_all(names.into_iter().map(|name| host.get(Kind::Node, name))).await)?;
    Ok(found.map(|found| found.iter().flatten().map(Node::from).collect()))
}

/// All of them, or only up to the page on which one is `enough`.
pub async fn list(host: &Host, enough: impl Fn(&Node) -> bool) -> Result<Option<Vec<Node>>, ApiError> {
    let (mut found, mut params) = (Vec::new(), ListParams::default().limit(10));
    loop {
        let Some(mut page) = unless_forbidden(host.api.call(host.collection(Kind::Node).list(&params)).await)? else {
            return Ok(None);
        };
        for item in page["items"].as_array_mut().map(std::mem::take).unwrap_or_default() {
            found.push(Node::from(&parse(Kind::Node, item)?));
        }
        // A node lists its images, and so is large.
        (params.continue_token, params.limit) = (continue_token(&page), Some(50));
        if params.continue_token.is_none() || found.iter().any(&enough) {
            return Ok(Some(found));
        }
    }
}
