apiVersion: v1
kind: Service
metadata:
  name: etcd
  labels: {{ labels | json }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{ labels | json }}
  ports:
  - {name: client, protocol: TCP, port: 2379}
  - {name: metrics, protocol: TCP, port: 2381}
{%- for member in members %}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ member | json }}
  labels: {{ labels | json }}
spec:
  # A member becomes ready only by reaching the others.
  publishNotReadyAddresses: true
  selector:
    ctl.internal/plane-id: {{ id | json }}
    statefulset.kubernetes.io/pod-name: {{ member | json }}
  ports:
  - {name: client, protocol: TCP, port: 2379}
  - {name: peer, protocol: TCP, port: 2380}
{%- endfor %}
