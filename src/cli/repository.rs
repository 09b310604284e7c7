//! What the commands that run a Job share: their flags, and finding the repository and the snapshot.

use clap::Args;

use super::{Session, gather};
use crate::{
    engine::{self, World},
    failure::Failure,
    format::{Backup, PlaneId, Record, SnapshotName},
    observed::{Depth, HostFacts, HostQuery, Observed},
    operation::{
        checks,
        snapshots::{self, Owner},
    },
    render::{RenderContext, Renderer},
    spec::{
        Repository, Spec,
        layer::{Layer, Request},
    },
    world::{Cluster, host::Host, repository::Reader},
};

#[derive(Args, Default)]
#[command(next_help_heading = "Repository")]
pub struct RepositoryFlags {
    /// Another than the plane's, or for when there is no plane
    #[arg(long, value_name = "URL")]
    snapshot_repository: Option<String>,
    /// The Secret with its password and the store's variables
    #[arg(long, value_name = "NAME")]
    snapshot_secret: Option<String>,
    /// Whose snapshots, where several planes share it
    #[arg(long, value_name = "ID")]
    plane: Option<String>,
}

#[derive(Args, Default)]
#[command(next_help_heading = "Images")]
pub struct ImageFlags {
    /// Every image becomes REGISTRY/NAME [default: as the plane's]
    #[arg(long, value_name = "REGISTRY", hide_short_help = true)]
    image_registry: Option<String>,
    /// Secrets in the namespace to pull with
    #[arg(long, value_name = "NAME", value_delimiter = ',', hide_short_help = true)]
    image_pull_secrets: Option<Vec<String>>,
    /// An image with restic, a shell and jq
    #[arg(long, value_name = "IMAGE", hide_short_help = true)]
    restic_image: Option<String>,
}

impl RepositoryFlags {
    pub fn request(&self, images: &ImageFlags) -> Result<(Request, Option<PlaneId>), Failure> {
        let mut flags = Layer::default();
        flags.set("snapshots.repository", self.snapshot_repository.as_ref());
        flags.set("snapshots.secret", self.snapshot_secret.as_ref());
        flags.set("images.registry", images.image_registry.as_ref());
        flags.set("images.pullSecrets", images.image_pull_secrets.as_ref());
        flags.set("images.restic", images.restic_image.as_ref());
        let request = Request { environment: gather::environment()?, flags, ..Request::default() };
        request.check().map(|()| (request, self.plane.clone().map(PlaneId)))
    }
}

/// A namespace to run a Job in, with or without a plane.
pub struct JobRunner {
    world: Cluster,
    pub seen: Observed,
    pub request: Request,
    plane: Option<PlaneId>,
}

impl JobRunner {
    pub async fn observe(
        session: &Session,
        host: Host,
        (request, plane): (Request, Option<PlaneId>),
    ) -> Result<Self, Failure> {
        let mut world = session.world(host, "");
        let seen = engine::examine(&mut world, Depth::Host, session.timeout()).await?;
        Ok(Self { world, seen, request, plane })
    }

    pub fn host(&self) -> &Host {
        self.world.host()
    }

    pub fn owner(&self) -> Owner<'_> {
        Owner { named: self.plane.as_ref(), record: self.seen.record.as_ref() }
    }

    pub async fn facts(&mut self, query: HostQuery) -> Result<(HostFacts, RenderContext), Failure> {
        let permissions = [checks::to_run_a_job(), query.permissions.clone()].concat();
        let facts = self.world.host_facts(&self.seen, &HostQuery { permissions, context: true, ..query }).await?;
        let context =
            RenderContext { namespace: self.seen.scope.namespace.clone(), ids: facts.ids, ..RenderContext::default() };
        Ok((facts, context))
    }

    fn repository(&self, spec: &Spec) -> Result<Repository, Failure> {
        spec.repository().ok_or_else(|| match self.seen.spec() {
            Some(_) if spec.snapshots.is_unset() => {
                snapshots::no_repository(&self.seen.scope).and_hint("or name one here, with those two flags".into())
            }
            _ => Failure::invalid(format!(
                "no plane in {} names a repository; give both --snapshot-repository and --snapshot-secret",
                self.seen.scope.namespace
            )),
        })
    }

    pub async fn read<T>(
        &mut self,
        work: impl AsyncFn(&Reader<'_>, Owner<'_>) -> anyhow::Result<T>,
    ) -> Result<T, Failure> {
        let spec = self.request.merge(self.seen.spec())?;
        let repository = self.repository(&spec)?;
        let (facts, context) =
            self.facts(HostQuery { required: checks::needs(&repository), ..HostQuery::default() }).await?;
        checks::the_host_allows_a_job(&facts)?;
        let renderer = Renderer { spec: &spec, record: &Record::new(PlaneId(String::new())), context: &context };
        Reader::with(self.host(), renderer, &repository, async |reader| work(reader, self.owner()).await).await
    }

    pub async fn open(&mut self, name: &SnapshotName) -> Result<Backup, Failure> {
        self.read(async |reader, owner| reader.open(&owner.choose(reader.list().await?, name)?.id).await).await
    }
}
