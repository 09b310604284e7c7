{#- Inside the plane: what kubeadm join reads, and what lets the node and its pods reach the API. #}
apiVersion: v1
kind: ConfigMap
metadata: {name: cluster-info, namespace: kube-public}
data:
  kubeconfig: {{ cluster_info | json }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: kubeadm-config, namespace: kube-system}
data:
  ClusterConfiguration: |
    apiVersion: {{ ("kubeadm.k8s.io/" ~ workers.kubeadm_api) | json }}
    kind: ClusterConfiguration
    kubernetesVersion: {{ workers.version | json }}
    controlPlaneEndpoint: {{ workers.host_and_port | json }}
    networking:
      dnsDomain: cluster.local
      podSubnet: {{ workers.pod_cidr | json }}
      serviceSubnet: {{ workers.service_cidr | json }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: kubelet-config
  namespace: kube-system
  annotations: {ctl.internal/keeps-edits: "true"}
data:
  kubelet: |
    apiVersion: kubelet.config.k8s.io/v1beta1
    kind: KubeletConfiguration
    authentication:
      anonymous: {enabled: false}
      webhook: {enabled: true}
      x509: {clientCAFile: /etc/kubernetes/pki/ca.crt}
    authorization: {mode: Webhook}
    cgroupDriver: systemd
    clusterDNS: [{{ workers.dns_address | json }}]
    clusterDomain: cluster.local
    healthzBindAddress: 127.0.0.1
    healthzPort: 10248
    rotateCertificates: true
    staticPodPath: /etc/kubernetes/manifests
---
apiVersion: v1
kind: Endpoints
metadata:
  name: kubernetes
  namespace: default
  labels: {endpointslice.kubernetes.io/skip-mirror: "true"}
subsets:
- addresses: [{ip: {{ workers.endpoint_ip | json }} }]
  ports: [{name: https, protocol: TCP, port: {{ workers.endpoint_port | json }} }]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: kubernetes
  namespace: default
  labels: {kubernetes.io/service-name: kubernetes}
addressType: {{ workers.endpoint_family | json }}
endpoints:
- addresses: [{{ workers.endpoint_ip | json }}]
  conditions: {ready: true}
ports: [{name: https, protocol: TCP, port: {{ workers.endpoint_port | json }} }]
{#- A row is the role, the ConfigMap that it reads, its namespace, and who is bound. #}
{%- set joining = [["Group", workers.bootstrappers], ["Group", "system:nodes"]] %}
{%- for reader in [
  ["kubeadm:bootstrap-signer-clusterinfo", "cluster-info", "kube-public", "anonymous"],
  ["kubeadm:nodes-kubeadm-config", "kubeadm-config", "kube-system", "joining"],
  ["kubeadm:kubelet-config", "kubelet-config", "kube-system", "joining"],
  ["kube-proxy", "kube-proxy", "kube-system", "joining"]
] %}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: {{ reader[0] | json }}, namespace: {{ reader[2] | json }} }
rules:
- {apiGroups: [""], resources: [configmaps], resourceNames: [{{ reader[1] | json }}], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: {{ reader[0] | json }}, namespace: {{ reader[2] | json }} }
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ reader[0] | json }} }
subjects:
{%- if reader[3] == "anonymous" %}
- {apiGroup: rbac.authorization.k8s.io, kind: User, name: "system:anonymous"}
{%- else %}
{%- for subject in joining %}
- {apiGroup: rbac.authorization.k8s.io, kind: {{ subject[0] | json }}, name: {{ subject[1] | json }} }
{%- endfor %}
{%- endif %}
{%- endfor %}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "kubeadm:get-nodes"}
rules:
- {apiGroups: [""], resources: [nodes], verbs: [get]}
{#- A row is the binding, its role, and who is bound. #}
{%- set signing = "system:certificates.k8s.io:certificatesigningrequests:" %}
{%- for binding in [
  ["kubeadm:kubelet-bootstrap", "system:node-bootstrapper", "Group", workers.bootstrappers],
  ["kubeadm:get-nodes", "kubeadm:get-nodes", "Group", workers.bootstrappers],
  ["kubeadm:node-autoapprove-bootstrap", signing ~ "nodeclient", "Group", workers.bootstrappers],
  ["kubeadm:node-autoapprove-certificate-rotation", signing ~ "selfnodeclient", "Group", "system:nodes"],
  ["kubeadm:apiserver-kubelet-client", "system:kubelet-api-admin", "User", "kube-apiserver-kubelet-client"]
] %}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ binding[0] | json }} }
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ binding[1] | json }} }
subjects:
- {apiGroup: rbac.authorization.k8s.io, kind: {{ binding[2] | json }}, name: {{ binding[3] | json }} }
{%- endfor %}
