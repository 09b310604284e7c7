{#- One member's configuration file. It suits etcd 3.5, 3.6 and 3.7, which skip keys they do not know. #}
name: {{ member | json }}
data-dir: {{ folder | json }}
initial-cluster: {{ initial_cluster | json }}
initial-cluster-state: {{ initial_state | json }}
initial-cluster-token: {{ token | json }}
initial-advertise-peer-urls: {{ peer_url | json }}
advertise-client-urls: {{ client_url | json }}
listen-peer-urls: https://0.0.0.0:2380
listen-client-urls: https://0.0.0.0:2379
listen-metrics-urls: http://0.0.0.0:2381
enable-grpc-gateway: true
quota-backend-bytes: {{ quota | json }}
snapshot-count: 10000
{%- if feature_gates %}
feature-gates: CompactHashCheck=true
watch-progress-notify-interval: 5000000000
{%- else %}
experimental-compact-hash-check-enabled: true
experimental-watch-progress-notify-interval: 5000000000
{%- endif %}
client-transport-security:
  cert-file: /pki/tls.crt
  key-file: /pki/tls.key
  trusted-ca-file: /pki/etcd-ca.crt
  client-cert-auth: true
peer-transport-security:
  cert-file: /pki/tls.crt
  key-file: /pki/tls.key
  client-cert-file: /pki/peer.crt
  client-key-file: /pki/peer.key
  trusted-ca-file: /pki/etcd-ca.crt
  client-cert-auth: true
