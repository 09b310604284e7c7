//! One connection to one member. It speaks gRPC, because the JSON gateway would make a snapshot a third
//! larger and several times slower.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use bytes::{Buf, BufMut, Bytes, BytesMut};
use http::{HeaderMap, Request};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, client::conn::http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tokio::task::JoinSet;
use tokio_rustls::{
    TlsConnector,
    rustls::{
        ClientConfig, RootCertStore,
        pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
    },
};

use super::messages::{
    self, AddMember, AlarmRequest, Alarms, Compact, Id, ListMembers, MemberList, SnapshotPart, Status,
};
use crate::{
    format::{Authority, Keys, Ordinal},
    observed::{ListedMember, MemberId},
    pki::{Pair, Subject, certificates},
    reconcile::EtcdChange,
    spec::HumanDuration,
    world::host::tunnel::{Stream, Tunnel},
};

#[derive(Clone)]
pub struct Identity(Option<Arc<ClientConfig>>);

impl Identity {
    /// karmadactl's etcd speaks no TLS on loopback, which is where a tunnel ends.
    pub const NONE: Self = Self(None);

    pub fn new(trust: &str, pair: &Pair) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates(trust).into_iter().map(CertificateDer::from));
        let chain: Vec<_> = certificates(&pair.certificate).into_iter().map(CertificateDer::from).collect();
        let key = PrivateKeyDer::from_pem_slice(pair.key.as_bytes())
            .map_err(|_| anyhow!("the key is not a private key in PEM"))?;
        let mut config = ClientConfig::builder_with_provider(crate::world::host::cryptography())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_client_auth_cert(chain, key)?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        // A resumed session would report the certificate of the first one.
        config.resumption = tokio_rustls::rustls::client::Resumption::disabled();
        Ok(Self(Some(Arc::new(config))))
    }

    /// A certificate that is made for this run and never leaves it.
    pub fn of_plane(keys: &Keys) -> Result<Self> {
        let pair =
            keys.issue(Authority::Etcd, &Subject::client("ctl", None), jiff::Timestamp::now(), HumanDuration::days(1))?;
        Self::new(keys.trust(Authority::Etcd)?, &pair)
    }
}

#[derive(Clone)]
pub struct Client {
    sender: http2::SendRequest<Full<Bytes>>,
    /// What the member presented.
    pub certificate: Vec<u8>,
    _connection: Arc<JoinSet<()>>,
}

/// The messages of one reply, as they arrive.
pub struct Reply {
    body: Incoming,
    pending: BytesMut,
}

impl Client {
    pub async fn connect(tunnel: Tunnel, identity: &Identity, name: &str) -> Result<Self> {
        const WINDOW: u32 = 2 << 20;
        let Tunnel { stream, keeper } = tunnel;
        let (stream, certificate): (Box<dyn Stream>, Vec<u8>) = match &identity.0 {
            None => (stream, Vec::new()),
            Some(config) => {
                let tls =
                    TlsConnector::from(config.clone()).connect(ServerName::try_from(name.to_owned())?, stream).await?;
                let presented = tls.get_ref().1.peer_certificates().and_then(<[_]>::first).map(|der| der.to_vec());
                (Box::new(tls), presented.unwrap_or_default())
            }
        };
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.initial_stream_window_size(WINDOW).initial_connection_window_size(WINDOW);
        let (sender, connection) = builder.handshake(TokioIo::new(stream)).await?;
        let mut task = JoinSet::new();
        task.spawn(async move {
            let _ = connection.await;
            drop(keeper);
        });
        Ok(Self { sender, certificate, _connection: Arc::new(task) })
    }

    pub async fn open(&self, method: &str, message: impl Message) -> Result<Reply> {
        let mut frame = BytesMut::new();
        frame.put_u8(0);
        frame.put_u32(message.encoded_len() as u32);
        message.encode(&mut frame)?;
        let mut request = Request::post(format!("https://etcd/etcdserverpb.{method}"))
            .header("content-type", "application/grpc")
            .header("te", "trailers");
        if method.starts_with("Cluster/") {
            // Without a leader these would block, and not fail.
            request = request.header("hasleader", "true");
        }
        let response = self.sender.clone().send_request(request.body(Full::new(frame.freeze()))?).await?;
        check_status(response.headers())?;
        Ok(Reply { body: response.into_body(), pending: BytesMut::new() })
    }

    pub async fn call<T: Message + Default>(&self, method: &str, message: impl Message) -> Result<T> {
        self.open(method, message).await?.next().await?.context("etcd gave no answer")
    }

    pub async fn status(&self) -> Result<Status> {
        self.call("Maintenance/Status", ()).await
    }

    /// Succeeds only on a voter that is part of a quorum.
    pub async fn member_list(&self) -> Result<Vec<ListedMember>> {
        let list: MemberList = self.call("Cluster/MemberList", ListMembers { linearizable: true }).await?;
        let peer = |member: messages::Member| ListedMember {
            id: MemberId(member.id),
            ordinal: member.peer_urls.iter().find_map(|url| Ordinal::from_peer_url(url)),
            started: !member.name.is_empty(),
            learner: member.learner,
        };
        Ok(list.members.into_iter().map(peer).collect())
    }

    pub async fn change(&self, change: EtcdChange, namespace: &str) -> Result<()> {
        match change {
            EtcdChange::AddLearner(ordinal) => {
                self.call(
                    "Cluster/MemberAdd",
                    AddMember { peer_urls: vec![ordinal.peer_url(namespace)], learner: true },
                )
                .await
            }
            EtcdChange::Promote(_, member) => self.call("Cluster/MemberPromote", Id { id: member.0 }).await,
            EtcdChange::Remove(_, member) => self.call("Cluster/MemberRemove", Id { id: member.0 }).await,
            EtcdChange::MoveLeader(_, member) => self.call("Maintenance/MoveLeader", Id { id: member.0 }).await,
            EtcdChange::Compact => self.compact().await,
            EtcdChange::Defragment(_) => self.call("Maintenance/Defragment", ()).await,
            EtcdChange::CompactAndDefragment(_) => {
                self.compact().await?;
                self.call("Maintenance/Defragment", ()).await
            }
            EtcdChange::ClearSpaceAlarm => self.clear_space_alarm().await,
            EtcdChange::EnableDowngrade(line) => {
                self.call(
                    "Maintenance/Downgrade",
                    messages::Downgrade { action: messages::ENABLE, version: line.to_string() },
                )
                .await
            }
            EtcdChange::CancelDowngrade => {
                self.call(
                    "Maintenance/Downgrade",
                    messages::Downgrade { action: messages::CANCEL, version: String::new() },
                )
                .await
            }
            EtcdChange::ClearCorruptAlarm(member) => {
                self.call(
                    "Maintenance/Alarm",
                    AlarmRequest { action: messages::DISARM, member_id: member.0, alarm: messages::CORRUPT },
                )
                .await
            }
        }
    }

    pub async fn snapshot(&self) -> Result<Snapshot> {
        let mut reply = self.open("Maintenance/Snapshot", ()).await?;
        let first: SnapshotPart = reply.next().await?.context("etcd sent no snapshot")?;
        Ok(Snapshot { size: first.remaining + first.blob.len() as u64, first: Some(first.blob), reply })
    }

    async fn compact(&self) -> Result<()> {
        match self.call("KV/Compact", Compact { revision: self.status().await?.header.revision, physical: true }).await
        {
            Err(error) if error.to_string().contains("has been compacted") => Ok(()),
            other => other,
        }
    }

    async fn clear_space_alarm(&self) -> Result<()> {
        let alarms: Alarms = self.call("Maintenance/Alarm", ()).await?;
        for raised in alarms.raised.into_iter().filter(|raised| raised.alarm == messages::NO_SPACE) {
            self.call::<()>(
                "Maintenance/Alarm",
                AlarmRequest { action: messages::DISARM, member_id: raised.member_id, alarm: raised.alarm },
            )
            .await?;
        }
        Ok(())
    }
}

pub struct Snapshot {
    /// Without the checksum that follows the database.
    pub size: u64,
    first: Option<Bytes>,
    reply: Reply,
}

impl Snapshot {
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        match self.first.take() {
            Some(first) => Ok(Some(first)),
            None => Ok(self.reply.next::<SnapshotPart>().await?.map(|part| part.blob)),
        }
    }
}

impl Reply {
    pub async fn next<T: Message + Default>(&mut self) -> Result<Option<T>> {
        const PREFIX: usize = 5;
        loop {
            let length = self.pending.get(1..PREFIX).map(|mut bytes| bytes.get_u32() as usize);
            if let Some(length) = length.filter(|length| self.pending.len() >= PREFIX + length) {
                self.pending.advance(PREFIX);
                return Ok(Some(T::decode(self.pending.split_to(length).freeze())?));
            }
            let Some(frame) = self.body.frame().await.transpose()? else { return Ok(None) };
            match frame.into_data() {
                Ok(data) => self.pending.extend_from_slice(&data),
                Err(other) => other.trailers_ref().map_or(Ok(()), check_status)?,
            }
        }
    }
}

fn check_status(headers: &HeaderMap) -> Result<()> {
    if headers.get("grpc-status").is_some_and(|status| status != "0") {
        bail!(
            "{}",
            headers.get("grpc-message").and_then(|message| message.to_str().ok()).unwrap_or("etcd refused the request")
        );
    }
    Ok(())
}
