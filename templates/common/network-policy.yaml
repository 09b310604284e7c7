{#- Probes come from the node and tunnels from loopback, and no policy restricts either. #}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: etcd
  labels: {{ labels | json }}
spec:
  podSelector: {matchLabels: {{ labels | json }} }
  policyTypes: [Ingress]
  ingress:
  - from:
    - podSelector: {matchLabels: {{ labels | json }} }
    ports: [{protocol: TCP, port: 2379}, {protocol: TCP, port: 2380}]
  - from:
    - podSelector:
        matchLabels: {ctl.internal/plane-id: {{ id | json }} }
        matchExpressions:
        - {key: app.kubernetes.io/component, operator: In, values: {{ etcd_clients | json }} }
    ports: [{protocol: TCP, port: 2379}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: controllers
  labels: {{ labels | json }}
spec:
  podSelector:
    matchLabels: {ctl.internal/plane-id: {{ id | json }} }
    matchExpressions:
    - {key: app.kubernetes.io/component, operator: NotIn, values: [etcd, {{ api_server | json }}]}
  policyTypes: [Ingress]
  ingress:
  - from:
    - podSelector:
        matchLabels: {ctl.internal/plane-id: {{ id | json }} }
