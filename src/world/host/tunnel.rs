//! Connections to pods through the host's API, so that no route to a node is needed.

use std::{
    io,
    net::Ipv4Addr,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use k8s_openapi::api::core::v1::Pod as ApiPod;
use kube::api::Portforwarder;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

use super::{Host, api::root_cause, with_labels};
use crate::{
    format::names,
    observed::{Kind, Pod},
};

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

/// A stream, and what keeps it open.
pub struct Tunnel {
    pub stream: Box<dyn Stream>,
    pub keeper: Box<dyn Send + Sync>,
}

struct Forwarding(Portforwarder);

impl Drop for Forwarding {
    fn drop(&mut self) {
        self.0.abort();
    }
}

pub fn pods(host: &Host) -> kube::Api<ApiPod> {
    kube::Api::namespaced(host.api.client(), &host.namespace)
}

pub async fn open(host: &Host, pod: &str, port: u16) -> Result<Tunnel> {
    let failed = |error: kube::Error| anyhow!("no tunnel to pod {pod}: {}", root_cause(&error));
    let mut forwarder = pods(host).portforward(pod, &[port]).await.map_err(failed)?;
    let stream = forwarder.take_stream(port).context("the tunnel has no stream")?;
    Ok(Tunnel { stream: Box::new(stream), keeper: Box::new(Forwarding(forwarder)) })
}

/// A port on loopback that leads to a pod of one component: a ready one if there is any at the time.
pub struct Gateway {
    pub port: u16,
    route: Arc<Route>,
    _listener: JoinSet<()>,
}

struct Route {
    host: Host,
    selector: String,
    port: u16,
    pod: Mutex<Option<String>>,
    failure: Mutex<Option<String>>,
}

impl Gateway {
    pub async fn start(
        host: &Host,
        plane: &crate::format::PlaneId,
        component: &crate::spec::Component,
    ) -> io::Result<Self> {
        let selector = match *plane == crate::format::PlaneId::karmadactl() {
            true => format!("app={}", component.name),
            false => format!("{}={plane},{}={}", names::PLANE_ID, names::COMPONENT, component.name),
        };
        Self::to(host, selector, component.port).await
    }

    pub async fn to(host: &Host, selector: String, pod_port: u16) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let port = listener.local_addr()?.port();
        let route = Arc::new(Route {
            host: host.clone(),
            selector,
            port: pod_port,
            pod: Mutex::default(),
            failure: Mutex::default(),
        });
        let mut task = JoinSet::new();
        task.spawn(serve(listener, route.clone()));
        Ok(Self { port, route, _listener: task })
    }

    /// Why the last connection could not be passed on. Its client saw only that it closed.
    pub fn failure(&self) -> Option<String> {
        self.route.failure.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

async fn serve(listener: TcpListener, route: Arc<Route>) {
    let mut connections = JoinSet::new();
    loop {
        match listener.accept().await {
            Ok((client, _)) => drop(connections.spawn(relay(client, route.clone()))),
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
        while connections.try_join_next().is_some() {}
    }
}

async fn relay(mut client: TcpStream, route: Arc<Route>) {
    const ATTEMPTS: u32 = 6;
    let _ = client.set_nodelay(true);
    for attempt in 0..ATTEMPTS {
        tokio::time::sleep(Duration::from_millis(20) * attempt).await;
        let opened = route.open().await;
        *route.failure.lock().unwrap_or_else(PoisonError::into_inner) = opened.as_ref().err().map(ToString::to_string);
        if let Ok(mut tunnel) = opened {
            // A pod that is stopping still takes tunnels, and then gives nothing back.
            if !matches!(tokio::io::copy_bidirectional(&mut client, &mut tunnel.stream).await, Ok((_, 1..))) {
                route.remember(None);
            }
            return;
        }
    }
}

impl Route {
    fn remember(&self, pod: Option<String>) -> Option<String> {
        std::mem::replace(&mut self.pod.lock().unwrap_or_else(PoisonError::into_inner), pod)
    }

    /// The newest ready pod is tried first, and the others soon after, because its node may have just died.
    async fn open(&self) -> Result<Tunnel> {
        const STAGGER: Duration = Duration::from_millis(400);
        if let Some(pod) = self.remember(None)
            && let Ok(opened) = tokio::time::timeout(STAGGER * 10, open(&self.host, &pod, self.port)).await
        {
            return opened.inspect(|_| drop(self.remember(Some(pod))));
        }
        let listed = self.host.list(Kind::Pod, with_labels(&self.selector)).await?;
        let mut pods = Vec::from_iter(listed.iter().map(Pod::from).filter(Pod::is_up));
        pods.sort_by_key(|pod| std::cmp::Reverse((pod.ready, pod.created)));
        let is_ready = pods.first().context("no such pod runs")?.ready;
        let attempts = pods.iter().filter(|pod| pod.ready == is_ready).zip(0..).map(|(pod, turn)| {
            Box::pin(async move {
                tokio::time::sleep(STAGGER * turn).await;
                open(&self.host, pod.name(), self.port).await.map(|tunnel| (tunnel, pod.name().to_owned()))
            })
        });
        let ((tunnel, pod), _) = futures::future::select_ok(attempts).await?;
        self.remember(Some(pod));
        Ok(tunnel)
    }
}
