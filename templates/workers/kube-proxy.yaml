{#- Inside the plane, under the names that kubeadm uses and CNIs look for. #}
apiVersion: v1
kind: ServiceAccount
metadata: {name: kube-proxy, namespace: kube-system}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: kube-proxy
  namespace: kube-system
  annotations: {ctl.internal/keeps-edits: "true"}
data:
  config.conf: |
    apiVersion: kubeproxy.config.k8s.io/v1alpha1
    kind: KubeProxyConfiguration
    clientConnection:
      kubeconfig: /var/lib/kube-proxy/kubeconfig.conf
    clusterCIDR: {{ workers.pod_cidr | json }}
    conntrack:
      # Keeps the machine's own limit, which one in a container cannot change.
      maxPerCore: 0
  kubeconfig.conf: |
    apiVersion: v1
    kind: Config
    current-context: plane
    contexts:
    - {name: plane, context: {cluster: plane, user: kube-proxy} }
    clusters:
    - name: plane
      cluster:
        server: {{ workers.server | json }}
        certificate-authority: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt
    users:
    - {name: kube-proxy, user: {tokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token} }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "kubeadm:node-proxier"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:node-proxier"}
subjects:
- {kind: ServiceAccount, name: kube-proxy, namespace: kube-system}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kube-proxy
  namespace: kube-system
  labels: {k8s-app: kube-proxy}
  annotations: {ctl.internal/keeps-edits: "true"}
spec:
  selector: {matchLabels: {k8s-app: kube-proxy} }
  template:
    metadata:
      labels: {k8s-app: kube-proxy}
{% include "workers/credentials.yaml" %}
      - {name: config, configMap: {name: kube-proxy} }
      - {name: xtables-lock, hostPath: {path: /run/xtables.lock, type: FileOrCreate} }
      - {name: modules, hostPath: {path: /lib/modules} }
      serviceAccountName: kube-proxy
      priorityClassName: system-node-critical
      hostNetwork: true
      tolerations: [{operator: Exists}]
      containers:
      - name: kube-proxy
        image: {{ workers.kube_proxy_image | json }}
        command: [kube-proxy, --config=/var/lib/kube-proxy/config.conf, --hostname-override=$(NODE_NAME)]
        env:
        - name: NODE_NAME
          valueFrom: {fieldRef: {apiVersion: v1, fieldPath: spec.nodeName} }
        securityContext: {privileged: true}
        volumeMounts:
        - {name: credentials, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
        - {name: config, mountPath: /var/lib/kube-proxy}
        - {name: xtables-lock, mountPath: /run/xtables.lock}
        - {name: modules, mountPath: /lib/modules, readOnly: true}
