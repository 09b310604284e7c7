{#- Inside the plane, under the names that kubeadm uses. #}
apiVersion: v1
kind: ServiceAccount
metadata: {name: coredns, namespace: kube-system}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: coredns
  namespace: kube-system
  annotations: {ctl.internal/keeps-edits: "true"}
data:
  Corefile: |
    .:53 {
        errors
        ready
        health {
            lameduck 5s
        }
        prometheus :9153
        kubernetes cluster.local in-addr.arpa ip6.arpa {
            pods insecure
            fallthrough in-addr.arpa ip6.arpa
        }
        forward . /etc/resolv.conf
        cache 30
        loadbalance
        loop
        reload
    }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "system:coredns"}
rules:
- {apiGroups: [""], resources: [namespaces, pods, services, endpoints], verbs: [list, watch]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "system:coredns"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:coredns"}
subjects:
- {kind: ServiceAccount, name: coredns, namespace: kube-system}
---
apiVersion: v1
kind: Service
metadata:
  name: kube-dns
  namespace: kube-system
  labels: {k8s-app: kube-dns}
  annotations: {ctl.internal/keeps-edits: "true"}
spec:
  clusterIP: {{ workers.dns_address | json }}
  selector: {k8s-app: kube-dns}
  ports:
  - {name: dns, protocol: UDP, port: 53}
  - {name: dns-tcp, protocol: TCP, port: 53}
  - {name: metrics, protocol: TCP, port: 9153}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: coredns
  namespace: kube-system
  labels: {k8s-app: kube-dns}
  annotations: {ctl.internal/keeps-edits: "true"}
spec:
  replicas: 2
  selector: {matchLabels: {k8s-app: kube-dns} }
  template:
    metadata:
      labels: {k8s-app: kube-dns}
{% include "workers/credentials.yaml" %}
      - {name: config, configMap: {name: coredns} }
      serviceAccountName: coredns
      priorityClassName: system-cluster-critical
      dnsPolicy: Default
      tolerations: [{key: CriticalAddonsOnly, operator: Exists}]
      topologySpreadConstraints:
      - {topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: {k8s-app: kube-dns} } }
      containers:
      - name: coredns
        image: {{ workers.core_dns_image | json }}
        args: [-conf, /etc/coredns/Corefile]
        ports:
        - {name: dns, protocol: UDP, containerPort: 53}
        - {name: dns-tcp, protocol: TCP, containerPort: 53}
        - {name: metrics, protocol: TCP, containerPort: 9153}
        resources:
          requests: {cpu: 100m, memory: 70Mi}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL], add: [NET_BIND_SERVICE]}
        livenessProbe:
          httpGet: {port: 8080, path: /health}
          initialDelaySeconds: 60
          timeoutSeconds: 5
          failureThreshold: 5
        readinessProbe:
          httpGet: {port: 8181, path: /ready}
          periodSeconds: 2
        volumeMounts:
        - {name: credentials, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
        - {name: config, mountPath: /etc/coredns, readOnly: true}
