//! Later layers win: built-in defaults, the environment, the record, the file, flags.

use serde_json::{Value, json};

use super::{Policy, Profile, ServiceType, Spec, Storage, Version, validate};
use crate::{
    failure::{Failure, Reason},
    spec::FailureTolerance,
};

/// Part of a spec, as a JSON merge patch: lists replace, and `null` resets.
#[derive(Clone, Debug, PartialEq)]
pub struct Layer(pub Value);

impl Default for Layer {
    fn default() -> Self {
        Self(json!({}))
    }
}

impl Layer {
    /// Sets the value at a dotted path, if there is a value.
    pub fn set(&mut self, path: &str, value: Option<impl serde::Serialize>) {
        if let Some(value) = value {
            *path.split('.').fold(&mut self.0, |node, key| &mut node[key]) = json!(value);
        }
    }

    /// Takes out a setting that is for this command alone, and not for the record.
    pub fn take_text(&mut self, path: &str) -> Option<String> {
        let (parent, key) = path.rsplit_once('.')?;
        let parent = parent.split('.').try_fold(&mut self.0, |node, key| node.get_mut(key))?;
        let taken = parent.as_object_mut()?.remove(key)?.as_str().map(str::to_owned);
        taken.filter(|text| !text.is_empty())
    }

    fn get(&self, path: &str) -> Option<&Value> {
        path.split('.').try_fold(&self.0, |node, key| node.get(key))
    }
}

/// What one command line asks for.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub environment: Layer,
    pub file: Layer,
    pub flags: Layer,
    pub unnamed: Unnamed,
}

/// What becomes of the settings that a command does not name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Unnamed {
    #[default]
    AsRecorded,
    Defaults,
}

impl Request {
    /// Whether this very command says something about the setting at `path`.
    pub fn names(&self, path: &str) -> bool {
        self.named(path).is_some()
    }

    /// The policy, if it is this very command's and not just the record's.
    pub fn own_policy(&self, spec: &Spec) -> Option<Policy> {
        (self.names("etcd.pvcDeletePolicy") || self.unnamed == Unnamed::Defaults).then_some(spec.etcd.pvc_delete_policy)
    }

    fn named(&self, path: &str) -> Option<&Value> {
        self.flags.get(path).or_else(|| self.file.get(path))
    }

    pub fn profile(&self) -> Option<Profile> {
        self.named("profile")?.as_str()?.parse().ok()
    }

    /// The spec that results from this request on top of `recorded`.
    pub fn resolve(&self, recorded: Option<&Spec>) -> Result<Spec, Failure> {
        let spec = match recorded.filter(|_| self.unnamed == Unnamed::Defaults) {
            Some(recorded) => self.reset(recorded)?,
            None => self.merge(recorded)?,
        };
        let mut problems = validate::problems(&spec);
        let never_had_claims = spec.storage() != Storage::Claims && recorded.is_none();
        if never_had_claims && self.flags.get("etcd.pvcDeletePolicy").is_some() {
            problems.push(format!(
                "--etcd-pvc-delete-policy={} has no claims to act on with emptyDir storage or an external etcd; leave it out",
                spec.etcd.pvc_delete_policy
            ));
        }
        Failure::all_of(Reason::InvalidInput, problems)?;
        Failure::all_of(
            Reason::CheckFailed,
            spec.too_few_replicas().into_iter().chain(spec.unfit_for_snapshots()).collect(),
        )
        .map(|()| spec)
    }

    /// The spec of this request alone. What is fixed at install stays, and no data moves to a class or a version that
    /// nobody named.
    fn reset(&self, recorded: &Spec) -> Result<Spec, Failure> {
        let mut alone = self.clone();
        let whole = Layer(json!(recorded));
        for path in ["profile", "serviceCidr", "tokenIssuer", "etcd.keyPrefix", "etcd.storageClass", "etcd.storageMode"]
        {
            alone.file.set(path, whole.get(path).filter(|_| !self.names(path)));
        }
        // These go below the file, where an image's tag can still imply another.
        for path in ["kubernetesVersion", "etcd.version", "karmada.version"] {
            alone.environment.set(path, whole.get(path));
        }
        alone.merge(None)
    }

    /// Finds what is wrong whatever the record says, so that bad input needs no host.
    pub fn check(&self) -> Result<(), Failure> {
        Failure::all_of(Reason::InvalidInput, validate::values(&self.merge(None)?))
    }

    pub fn merge(&self, recorded: Option<&Spec>) -> Result<Spec, Failure> {
        let profile = self.profile().or(recorded.map(|spec| spec.profile)).unwrap_or(Profile::Kubernetes);
        let mut chosen = recorded.map_or_else(|| json!({}), |spec| json!(spec));
        for layer in [&self.implied(recorded), &self.file, &self.flags] {
            json_patch::merge(&mut chosen, &layer.0);
        }
        let mut whole = json!(Spec::defaults(profile));
        json_patch::merge(&mut whole, &self.environment.0);
        // The record leaves out what is unset. That is a choice too, and the environment must not fill it in.
        if recorded.is_some() && !self.names("images.registry") {
            json_patch::merge(&mut whole, &json!({"images": {"registry": null}}));
        }
        json_patch::merge(&mut whole, &chosen);
        if let Some(components) = whole["components"].as_object_mut() {
            for settings in components.values_mut().filter_map(Value::as_object_mut) {
                settings.entry("replicas").or_insert(json!(1));
            }
        }
        serde_path_to_error::deserialize(whole)
            .map_err(|error| Failure::invalid(format!("{}: {}", error.path(), error.inner())))
    }

    /// An image's tag implies its version, a failure tolerance enough replicas, and a port NodePort. A port
    /// chosen for one type of Service means nothing to another.
    fn implied(&self, recorded: Option<&Spec>) -> Layer {
        let current = recorded.map(|spec| spec.service.kind);
        let asked: Option<ServiceType> = self.named("service.type").and_then(|kind| kind.as_str()?.parse().ok());
        let names_port = self.named("service.port").is_some_and(|port| !port.is_null());
        let mut implied = Layer::default();
        for (component, setting) in [
            ("etcd", "etcd.version"),
            ("apiserver", "kubernetesVersion"),
            ("karmada-controller-manager", "karmada.version"),
        ] {
            let tagged = self
                .named(&format!("components.{component}.image"))
                .and_then(|image| Version::of_image(image.as_str()?));
            implied.set(setting, tagged.map(Version::supported_etcd));
        }
        let tolerance = self.named("failureTolerance").and_then(|word| word.as_str()?.parse().ok());
        if tolerance > Some(FailureTolerance::None) {
            for (component, least) in
                [("etcd", FailureTolerance::MEMBERS), ("apiserver", FailureTolerance::API_SERVERS)]
            {
                let has = recorded.and_then(|spec| Some(spec.components.0.get(component)?.replicas));
                implied.set(&format!("components.{component}.replicas"), has.max(Some(least)));
            }
        }
        if names_port && asked.is_none() && current != Some(ServiceType::LoadBalancer) {
            implied.set("service.type", Some(ServiceType::NodePort));
        }
        if !names_port
            && asked.is_some()
            && asked != current
            && (current.is_some() || asked != Some(ServiceType::NodePort))
        {
            implied.set("service.port", Some("auto"));
        }
        implied
    }
}

/// One setting that differs between two specs.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Difference {
    pub path: String,
    pub from: Value,
    pub to: Value,
}

pub fn differences(from: &Spec, to: &Spec) -> Vec<Difference> {
    fn walk(path: &str, from: &Value, to: &Value, found: &mut Vec<Difference>) {
        let keys: std::collections::BTreeSet<&String> =
            [from, to].into_iter().filter_map(Value::as_object).flat_map(|map| map.keys()).collect();
        if keys.is_empty() && from != to {
            found.push(Difference { path: path.to_owned(), from: from.clone(), to: to.clone() });
        }
        for key in keys {
            walk(format!("{path}.{key}").trim_start_matches('.'), &from[key], &to[key], found);
        }
    }
    let mut found = Vec::new();
    walk("", &json!(from), &json!(to), &mut found);
    found
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::Port;

    fn request(environment: Value, file: Value, flags: Value) -> Request {
        Request { environment: Layer(environment), file: Layer(file), flags: Layer(flags), ..Request::default() }
    }

    fn flags(flags: Value) -> Request {
        request(json!({}), json!({}), flags)
    }

    #[test]
    fn later_layers_win_and_null_resets() {
        let version = |version: &str| json!({"kubernetesVersion": version});
        let recorded = flags(version("1.31.0")).resolve(None).unwrap();
        let minor = |file, flags, recorded| {
            request(version("1.30.0"), file, flags).resolve(recorded).unwrap().kubernetes_version
        };
        assert_eq!(minor(json!({}), json!({}), None), Version::new(1, 30, 0));
        assert_eq!(minor(json!({}), json!({}), Some(&recorded)), Version::new(1, 31, 0));
        assert_eq!(minor(version("1.32.0"), json!({}), Some(&recorded)), Version::new(1, 32, 0));
        assert_eq!(minor(version("1.32.0"), version("1.33.0"), Some(&recorded)), Version::new(1, 33, 0));
        assert_eq!(minor(json!({"kubernetesVersion": null}), json!({}), Some(&recorded)), Version::new(1, 30, 0));
    }

    #[test]
    fn the_environment_never_changes_an_installed_plane() {
        let recorded = Spec::defaults(Profile::Kubernetes);
        let environment = json!({"images": {"registry": "mirror.example"}, "etcd": {"version": "3.5.16"}});
        assert_eq!(request(environment, json!({}), json!({})).resolve(Some(&recorded)), Ok(recorded));
    }

    #[test]
    fn a_port_implies_node_port_and_goes_with_its_type() {
        let exposed = flags(json!({"service": {"port": "30443"}})).resolve(None).unwrap();
        assert_eq!((exposed.service.kind, exposed.service_port()), (ServiceType::NodePort, 6443));
        let hidden = flags(json!({"service": {"type": "ClusterIP"}})).resolve(Some(&exposed)).unwrap();
        assert_eq!(hidden.service.port, Port::Auto);
        let balanced = flags(json!({"service": {"type": "LoadBalancer", "port": "443"}})).resolve(None).unwrap();
        assert_eq!(balanced.service_port(), 443);
    }
}
