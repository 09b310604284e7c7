{#- Inside the plane: what agents need to register, and Karmada's share of the built-in roles. #}
apiVersion: v1
kind: ConfigMap
metadata: {name: cluster-info, namespace: kube-public}
data:
  kubeconfig: {{ cluster_info | json }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: "system:karmada:bootstrap-signer-clusterinfo", namespace: kube-public}
rules:
- {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-info], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: "system:karmada:bootstrap-signer-clusterinfo", namespace: kube-public}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "system:karmada:bootstrap-signer-clusterinfo"}
subjects:
- {apiGroup: rbac.authorization.k8s.io, kind: User, name: "system:anonymous"}
{%- for role in [["view", "get", "list", "watch"], ["edit", "create", "update", "patch", "delete", "deletecollection"]] %}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ ("karmada-" ~ role[0]) | json }}
  labels:
    karmada.io/system: "true"
    {{ ("rbac.authorization.k8s.io/aggregate-to-" ~ role[0]) | json }}: "true"
rules:
{%- for part in [
  ["autoscaling.karmada.io", "cronfederatedhpas", "cronfederatedhpas/status", "federatedhpas", "federatedhpas/status"],
  ["multicluster.x-k8s.io", "serviceexports", "serviceexports/status", "serviceimports", "serviceimports/status"],
  ["networking.karmada.io", "multiclusteringresses", "multiclusteringresses/status", "multiclusterservices", "multiclusterservices/status"],
  ["policy.karmada.io", "overridepolicies", "propagationpolicies"],
  ["work.karmada.io", "resourcebindings", "resourcebindings/status", "works", "works/status"]
] %}
- {apiGroups: [{{ part[0] | json }}], resources: {{ part[1:] | json }}, verbs: {{ role[1:] | json }} }
{%- endfor %}
{%- endfor %}
{%- for role in [
  ["cluster-proxy-admin", "cluster.karmada.io", "clusters/proxy", "*"],
  ["system:karmada:agent-rbac-generator", "*", "*", "*"],
  ["system:karmada:certificatesigningrequest:autoapprover", "certificates.k8s.io", "certificatesigningrequests/clusteragent", "create"],
  ["system:karmada:certificatesigningrequest:selfautoapprover", "certificates.k8s.io", "certificatesigningrequests/selfclusteragent", "create"]
] %}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ role[0] | json }}
  labels: {karmada.io/system: "true"}
rules:
- {apiGroups: [{{ role[1] | json }}], resources: [{{ role[2] | json }}], verbs: [{{ role[3] | json }}]}
{%- endfor %}
{#- A row is the binding, its role, and who is bound. Member clusters learn of a user only through a
    binding to clusters/proxy, so ctl's administrators have one of their own. #}
{%- set bootstrappers = "system:bootstrappers:karmada:default-cluster-token" %}
{%- for binding in [
  ["cluster-proxy-admin", "cluster-proxy-admin", "User", "system:admin"],
  ["ctl:cluster-proxy-admin", "cluster-proxy-admin", "Group", admins],
  ["ctl:cluster-proxy-user", "cluster-proxy-admin", "User", admin],
  ["system:karmada:agent-rbac-generator", "system:karmada:agent-rbac-generator", "User", "system:karmada:agent:rbac-generator"],
  ["system:karmada:agent-bootstrap", "system:node-bootstrapper", "Group", bootstrappers],
  ["system:karmada:agent-autoapprove-bootstrap", "system:karmada:certificatesigningrequest:autoapprover", "Group", bootstrappers],
  ["system:karmada:agent-autoapprove-certificate-rotation", "system:karmada:certificatesigningrequest:selfautoapprover", "Group", "system:karmada:agents"]
] %}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ binding[0] | json }}
  labels: {karmada.io/system: "true"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ binding[1] | json }} }
subjects:
- {apiGroup: rbac.authorization.k8s.io, kind: {{ binding[2] | json }}, name: {{ binding[3] | json }} }
{%- endfor %}
