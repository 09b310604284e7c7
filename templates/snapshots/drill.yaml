{#- The commands of a drill's etcd and API server. Both listen on the pod's loopback only. #}
etcd:
- etcd
- --name=drill
- {{ folder | flag(name="data-dir") }}
- --listen-client-urls=https://127.0.0.1:2379
- --advertise-client-urls=https://127.0.0.1:2379
- --listen-peer-urls=https://127.0.0.1:2380
- --quota-backend-bytes=17179869184
- --cert-file=/pki/etcd.crt
- --key-file=/pki/etcd.key
- --trusted-ca-file=/pki/etcd-ca.crt
- --client-cert-auth
- --peer-cert-file=/pki/etcd.crt
- --peer-key-file=/pki/etcd.key
- --peer-trusted-ca-file=/pki/etcd-ca.crt
- --peer-client-cert-auth
{#- The kubelet starts the API server only once this has ended, and that gives up on etcd after 20 seconds. #}
awaitEtcd:
- etcdctl
- --endpoints=https://127.0.0.1:2379
- --cacert=/pki/etcd-ca.crt
- --cert=/pki/etcd.crt
- --key=/pki/etcd.key
- --dial-timeout=5m
- --command-timeout=5m
- alarm
- disarm
apiServer:
- kube-apiserver
- --bind-address=127.0.0.1
- --advertise-address=192.0.2.1
- --endpoint-reconciler-type=none
- --secure-port=6443
- --tls-cert-file=/pki/tls.crt
- --tls-private-key-file=/pki/tls.key
- --client-ca-file=/pki/ca.crt
- --etcd-servers=https://127.0.0.1:2379
- {{ spec.etcd.keyPrefix | flag(name="etcd-prefix") }}
- --etcd-cafile=/pki/etcd-ca.crt
- --etcd-certfile=/pki/etcd.crt
- --etcd-keyfile=/pki/etcd.key
- {{ spec.serviceCidr | flag(name="service-cluster-ip-range") }}
- {{ spec.tokenIssuer | flag(name="service-account-issuer") }}
- --service-account-key-file=/pki/sa.pub
- --service-account-signing-key-file=/pki/sa.key
- --authorization-mode=AlwaysDeny
- --anonymous-auth=false
- --enable-priority-and-fairness=false
# Every list then comes from etcd, and fails on an object that cannot be read.
- --watch-cache=false
# The data names the real plane's webhooks and aggregated servers.
- --disable-admission-plugins=MutatingAdmissionWebhook,ValidatingAdmissionWebhook
- --egress-selector-config-file=/pki/egress.json
{%- if encrypts %}
- --encryption-provider-config=/pki/encryption-config.json
{%- endif %}
egress:
  apiVersion: apiserver.k8s.io/v1beta1
  kind: EgressSelectorConfiguration
  egressSelections:
{%- for name in ["cluster", "controlplane"] %}
  - name: {{ name | json }}
    connection: {proxyProtocol: HTTPConnect, transport: {uds: {udsName: /nowhere} } }
{%- endfor %}
