//! Has the API server store objects anew, and checks in etcd how they are stored.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use kube::{
    api::{ListParams, Patch, PatchParams},
    core::Request,
};
use serde_json::{Value, json};

use super::{
    etcd::Client,
    host::{ApiError, continue_token, plane_api::PlaneApi},
};
use crate::{event::Event, failure::Failure, format::Writer, reconcile::prefix};

const AT_ONCE: usize = 12;

/// Gives how many objects each resource has.
pub async fn rewrite(plane: &PlaneApi, resources: &BTreeSet<String>) -> Result<BTreeMap<String, u64>> {
    let mut counts = BTreeMap::new();
    for resource in resources {
        counts.insert(
            resource.clone(),
            rewrite_one(plane, resource).await.with_context(|| format!("rewriting {resource}"))?,
        );
    }
    Ok(counts)
}

async fn rewrite_one(plane: &PlaneApi, resource: &str) -> Result<u64> {
    let (plural, group) = resource.split_once('.').unwrap_or((resource, ""));
    let versions = match group {
        "" => vec!["/api/v1".to_owned()],
        _ => {
            let found = plane.api.get(&format!("/apis/{group}")).await?.unwrap_or_default();
            let versions = found["versions"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(|version| version["groupVersion"].as_str());
            versions.map(|version| format!("/apis/{version}")).collect()
        }
    };
    for base in versions {
        let (mut params, mut count) = (ListParams::default().limit(250), 0);
        while let Some(page) = plane.api.find(Request::new(format!("{base}/{plural}")).list_metadata(&params)).await? {
            let objects = page["items"].as_array().map_or(&[][..], Vec::as_slice);
            let each = stream::iter(objects).map(|object| touch(plane, &base, plural, &object["metadata"]));
            each.buffer_unordered(AT_ONCE).try_collect::<()>().await?;
            count += objects.len() as u64;
            (plane.api.events)(Event::Waiting(format!(
                "{resource} to be rewritten: about {} so far",
                count / 2500 * 2500
            )));
            params.continue_token = continue_token(&page);
            if params.continue_token.is_none() {
                return Ok(count);
            }
        }
    }
    (plane.api.events)(Event::Warning(format!("the plane serves no {resource} so far")));
    Ok(0)
}

/// A patch that changes nothing is stored if the object is under another key than the one that writes.
async fn touch(plane: &PlaneApi, base: &str, plural: &str, metadata: &Value) -> Result<()> {
    let namespace = metadata["namespace"].as_str().map(|name| format!("/namespaces/{name}")).unwrap_or_default();
    let name = metadata["name"].as_str().unwrap_or_default();
    let call = Request::new(format!("{base}{namespace}/{plural}")).patch_metadata(
        name,
        &PatchParams::default(),
        &Patch::Merge(json!({})),
    );
    match plane.api.find(call).await {
        Err(ApiError::Status { code: 400 | 403 | 422, message, .. }) => {
            let failure = Failure::stuck(format!("the plane refuses to store {plural} {name} again: {message}"));
            Err(failure.hint("let that through, or delete the object, and run this command again").into())
        }
        other => Ok(other.map(drop)?),
    }
}

/// Every value must have the writer's prefix, or with no writer none.
pub async fn verify(
    etcd: &Client,
    key_prefix: &str,
    counts: &BTreeMap<String, u64>,
    writer: Option<&Writer>,
) -> Result<()> {
    for (resource, count) in counts {
        let wanted = writer.and_then(|writer| writer.prefix_of(resource));
        let is_right = |value: &[u8]| {
            wanted.as_ref().map_or(!value.starts_with(b"k8s:enc:"), |wanted| value.starts_with(wanted.as_bytes()))
        };
        let mut found = 0;
        for folder in prefix::folders_of(key_prefix, resource) {
            found = match etcd.first_unlike(&folder, is_right).await? {
                Ok(values) => values,
                Err(key) => bail!("{key} is still stored the old way"),
            };
            if found > 0 {
                break;
            }
        }
        ensure!(found > 0 || *count == 0, "the plane has {count} {resource}, and none was found in etcd");
    }
    Ok(())
}
