//! `verify`: one pod, in which a throwaway etcd and API server serve a backup's data.

use anyhow::Result;
use serde_json::json;

use super::{
    Renderer, engine,
    etcd::MOUNT,
    helper::workspace,
    images, overlay,
    pod::{Step, Volume},
};
use crate::{format::Backup, observed::Manifest};

/// The arguments that decide what an API server can read.
const CARRIED_OVER: [&str; 5] =
    ["encryption-provider-config", "feature-gates", "runtime-config", "emulated-version", "storage-media-type"];

pub struct Drill {
    pub job: Manifest,
    /// A file for the Secret that has the Job's name.
    pub egress: String,
}

impl Drill {
    pub const PORT: u16 = 6443;
}

impl Renderer<'_> {
    pub fn drill(&self, name: &str, backup: &Backup) -> Result<Drill> {
        let server = self.spec.profile.api_server();
        let settings = self.spec.components.of(server);
        let commands = engine::document(
            "snapshots/drill.yaml",
            &self.values(server, json!({"folder": format!("{}/data", workspace(&self.record.id)), "encrypts": !backup.contents.keys.keyring().keys.is_empty()})),
        )?;
        let command = |name: &str| serde_json::from_value(commands[name].clone());
        let (data, certificates) = (Volume::empty("etcd-data", MOUNT), Volume::secret("certs", "/pki", name));
        let load = [
            self.receive(&backup.snapshot, backup.repository.as_ref()),
            self.restore_step("drill", "https://127.0.0.1:2380", Vec::new()),
        ];
        let hook = json!({"lifecycle": {"postStart": {"exec": {"command": commands["awaitEtcd"]}}}});
        let etcd = Step { more: Some(hook), ..self.in_etcd("etcd", command("etcd")?) }
            .mounting([data.clone(), certificates.clone()]);
        let mounts = overlay::mounts(settings).map(|(name, path, source)| Volume::new(&name, path, source));
        // A drill must not write to a claim or a node's folder that the plane uses.
        let extra = settings
            .extra_volumes
            .iter()
            .filter(|extra| extra.volume.persistent_volume_claim.is_none() && extra.volume.host_path.is_none());
        let extra = extra
            .filter_map(|extra| Some(Volume::new(&extra.volume.name, extra.mount_path.as_ref()?, json!(extra.volume))));
        let carried = settings.extra_args.iter().filter(|(name, _)| CARRIED_OVER.contains(&name.as_str()));
        let mut more = json!({"securityContext": {"capabilities": {"add": ["NET_BIND_SERVICE"]}}});
        more["resources"] =
            self.deployment(server, "")?.body["spec"]["template"]["spec"]["containers"][0]["resources"].take();
        let mut api_server = Step {
            name: "kube-apiserver",
            image: images::of(server, self.spec),
            command: command("apiServer")?,
            volumes: mounts.chain(extra).chain([certificates]).collect(),
            more: Some(more),
        };
        api_server.command.extend(carried.flat_map(|(name, values)| values.flags(name)));
        let pod = self.pod(&load.map(|step| step.mounting([data.clone()])), &[etcd, api_server], None, None)?;
        Ok(Drill { job: self.job(name, pod)?, egress: commands["egress"].to_string() })
    }
}
