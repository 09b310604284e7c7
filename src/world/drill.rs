//! `verify`: has a throwaway API server read every kind of a backup's objects.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use kube::{api::ListParams, core::Request};
use serde_json::Value;

use super::{
    archive::Archive,
    backup,
    etcd::{Client, Identity},
    host::{
        ApiError, Helper, Host, continue_token, job,
        plane_api::PlaneApi,
        random_name,
        tunnel::{self, Gateway},
    },
    retry::{until_it_works, with_idle_timeout},
};
use crate::{
    event::Event,
    failure::{Failure, Reason},
    format::{Backup, Keys},
    observed::Pod,
    reconcile::prefix,
    render::{Drill, Renderer},
    report::DrillContents,
    spec::{ETCD, Spec},
};

/// The first is made up on request, and the second is `events` again.
const NOT_STORED: [&str; 2] = ["componentstatuses", "events.events.k8s.io"];

/// `archive` is the file, unless the backup is in a repository.
pub async fn run(
    host: &Host,
    renderer: Renderer<'_>,
    backup: &Backup,
    archive: Option<&Archive>,
) -> Result<DrillContents, Failure> {
    let attempt = async || {
        let (name, keys) = (format!("ctl-verify-{}", random_name()?), Keys::generate(Timestamp::now())?);
        let drill = renderer.drill(&name, backup)?;
        let secret = keys.drill_secret(&name, &drill.egress, &backup.contents.keys.keyring(), Timestamp::now())?;
        job::with(host, &drill.job, Some(&secret), async |pod: &Helper| {
            if let Some(archive) = archive {
                backup::upload(host, pod, &renderer.record.id, archive).await?;
            }
            (host.api.events)(Event::Waiting("the data to be served".into()));
            let gateway = Gateway::to(host, job::selector(&name), Drill::PORT).await?;
            let plane = PlaneApi::through(gateway, host, &keys).await?;
            // An informer never syncs on objects that cannot be read, and the lists say which those are.
            pod.until("to serve the data", async |pod: &Pod| {
                !pod.pending && plane.answers("/readyz?exclude=informer-sync").await
            })
            .await?;
            (host.api.events)(Event::Doing("reading every kind".into()));
            let mut contents = read(&plane).await?;
            contents.objects.extend(with_idle_timeout(host, member_clusters(host, pod, renderer.spec, &keys)).await?);
            Ok(contents)
        })
        .await
    };
    until_it_works(host, "starting a throwaway etcd and API server", attempt).await
}

/// Their own server does not run in a drill.
async fn member_clusters(host: &Host, pod: &Helper, spec: &Spec, keys: &Keys) -> Result<Option<(String, u64)>> {
    let Some(folder) = spec.profile.member_clusters() else { return Ok(None) };
    let etcd =
        Client::connect(tunnel::open(host, pod.name(), ETCD.port).await?, &Identity::of_plane(keys)?, "localhost")
            .await?;
    let names = etcd.names_in(&format!("{}{folder}/", prefix::folder(&spec.etcd.key_prefix))).await?;
    Ok(Some((Vec::from_iter(folder.rsplit('/')).join("."), names.len() as u64)))
}

async fn read(plane: &PlaneApi) -> Result<DrillContents> {
    let (mut contents, mut unreadable) = (DrillContents::default(), Vec::new());
    let paths = collections(plane, &mut contents.skipped_checks).await?;
    let mut counts = stream::iter(paths).map(async |(resource, path)| (resource, plane.count(&path).await)).buffered(4);
    while let Some((resource, count)) = counts.next().await {
        match count {
            Ok(count) => drop(contents.objects.insert(resource, count)),
            Err(error) if error.to_string().contains("conversion webhook") => {
                contents.skipped_checks.push(format!("{resource}, because some need their conversion webhook"));
            }
            Err(ApiError::Status { code: 500, message, .. }) => unreadable.push(format!("\n- {resource}: {message}")),
            Err(error) => return Err(error).context(resource),
        }
    }
    if !unreadable.is_empty() {
        let failure =
            Failure::new(Reason::Failed, format!("some of the objects cannot be read:{}", unreadable.concat()));
        return Err(failure
            .hint("if the plane mounts an encryption configuration, this namespace needs it as it was then")
            .into());
    }
    Ok(contents)
}

fn items<'a>(object: &'a Value, list: &str) -> impl Iterator<Item = &'a Value> {
    object[list].as_array().into_iter().flatten()
}

fn text<'a>(object: &'a Value, field: &str) -> &'a str {
    object[field].as_str().unwrap_or_default()
}

/// The path of each resource. A custom one is read in its storage version, which needs no webhook.
async fn collections(plane: &PlaneApi, skipped: &mut Vec<String>) -> Result<BTreeMap<String, String>> {
    let get = async |path: &str| anyhow::Ok(plane.api.get(path).await?.unwrap_or_default());
    let (mut paths, mut custom, mut params) = (BTreeMap::new(), BTreeSet::new(), ListParams::default().limit(2));
    loop {
        let page = plane
            .api
            .call(Request::new("/apis/apiextensions.k8s.io/v1/customresourcedefinitions").list(&params))
            .await?;
        for spec in items(&page, "items").map(|definition| &definition["spec"]) {
            let (group, plural) = (text(spec, "group"), text(&spec["names"], "plural"));
            match items(spec, "versions")
                .filter(|version| version["served"] == true)
                .max_by_key(|version| version["storage"] == true)
            {
                Some(version) => {
                    drop(paths.insert(
                        format!("{plural}.{group}"),
                        format!("/apis/{group}/{}/{plural}", text(version, "name")),
                    ))
                }
                None => skipped.push(format!("{plural}.{group}, because no version of it is served")),
            }
            custom.insert(group.to_owned());
        }
        params.continue_token = continue_token(&page);
        if params.continue_token.is_none() {
            break;
        }
    }
    for service in items(&get("/apis/apiregistration.k8s.io/v1/apiservices").await?, "items") {
        let (group, version) = (text(&service["spec"], "group"), text(&service["spec"], "version"));
        if service["spec"]["service"].is_object() {
            skipped.push(format!("{group}/{version}, because an aggregated server serves it"));
        } else if !custom.contains(group) {
            let base = if group.is_empty() { format!("/api/{version}") } else { format!("/apis/{group}/{version}") };
            for resource in items(&get(&base).await?, "resources")
                .filter(|resource| items(resource, "verbs").any(|verb| verb == "list"))
            {
                let name = text(resource, "name");
                paths
                    .entry(format!("{name}.{group}").trim_end_matches('.').to_owned())
                    .or_insert(format!("{base}/{name}"));
            }
        }
    }
    paths.retain(|resource, _| !NOT_STORED.contains(&resource.as_str()));
    Ok(paths)
}
