{#- Inside the plane. Karmada 1.16 to 1.19 all serve these paths; one that is not served would block writes.
    A row is the hook's name, its path, its group, its resource and its scope. #}
{%- set mutating = [
  ["propagationpolicy", "propagationpolicy", "policy", "propagationpolicies", "Namespaced"],
  ["clusterpropagationpolicy", "clusterpropagationpolicy", "policy", "clusterpropagationpolicies", "Cluster"],
  ["overridepolicy", "overridepolicy", "policy", "overridepolicies", "Namespaced"],
  ["resourcebinding", "resourcebinding", "work", "resourcebindings", "Namespaced"],
  ["clusterresourcebinding", "clusterresourcebinding", "work", "clusterresourcebindings", "Cluster"],
  ["work", "work", "work", "works", "Namespaced"],
  ["autoscaling", "federatedhpa", "autoscaling", "federatedhpas", "Namespaced"],
  ["multiclusterservice", "multiclusterservice", "networking", "multiclusterservices", "Namespaced"]
] %}
{%- set validating = [
  ["propagationpolicy", "propagationpolicy", "policy", "propagationpolicies", "Namespaced"],
  ["clusterpropagationpolicy", "clusterpropagationpolicy", "policy", "clusterpropagationpolicies", "Cluster"],
  ["overridepolicy", "overridepolicy", "policy", "overridepolicies", "Namespaced"],
  ["clusteroverridepolicy", "clusteroverridepolicy", "policy", "clusteroverridepolicies", "Cluster"],
  ["clustertaintpolicy", "clustertaintpolicy", "policy", "clustertaintpolicies", "Cluster"],
  ["federatedresourcequota", "federatedresourcequota", "policy", "federatedresourcequotas", "Namespaced"],
  ["config", "resourceinterpreterwebhookconfiguration", "config", "resourceinterpreterwebhookconfigurations", "Cluster"],
  ["resourceinterpretercustomization", "resourceinterpretercustomization", "config", "resourceinterpretercustomizations", "Cluster"],
  ["multiclusteringress", "multiclusteringress", "networking", "multiclusteringresses", "Namespaced"],
  ["multiclusterservice", "multiclusterservice", "networking", "multiclusterservices", "Namespaced"],
  ["federatedhpa", "federatedhpa", "autoscaling", "federatedhpas", "Namespaced"],
  ["cronfederatedhpa", "cronfederatedhpa", "autoscaling", "cronfederatedhpas", "Namespaced"],
  ["resourcebinding", "resourcebinding", "work", "resourcebindings", "Namespaced"]
] %}
{%- set server = "https://karmada-webhook." ~ namespace ~ ".svc:443/" %}
{%- for side in [["Mutating", "mutating-config", "mutate-", mutating], ["Validating", "validating-config", "validate-", validating]] %}
{%- if not loop.first %}
---
{%- endif %}
apiVersion: admissionregistration.k8s.io/v1
kind: {{ (side[0] ~ "WebhookConfiguration") | json }}
metadata:
  name: {{ side[1] | json }}
  labels: {app: karmada-webhook}
webhooks:
{%- for hook in side[3] %}
{%- set binding = hook[0] in ["resourcebinding", "clusterresourcebinding"] %}
- name: {{ (hook[0] ~ ".karmada.io") | json }}
  admissionReviewVersions: [v1]
  clientConfig: {url: {{ (server ~ side[2] ~ hook[1]) | json }}, caBundle: {{ bundle | json }} }
  failurePolicy: Fail
  sideEffects: {% if binding and side[0] == "Validating" %}NoneOnDryRun{% else %}None{% endif %}
  timeoutSeconds: {% if hook[0] == "resourceinterpretercustomization" %}10{% else %}3{% endif %}
  rules:
  - operations: [CREATE{% if not binding or side[0] == "Validating" %}, UPDATE{% endif %}]
    apiGroups: [{{ (hook[2] ~ ".karmada.io") | json }}]
    apiVersions: ["*"]
    resources: [{{ hook[3] | json }}]
    scope: {{ hook[4] | json }}
{%- endfor %}
{%- endfor %}
- name: resourcedeletionprotection.karmada.io
  admissionReviewVersions: [v1]
  clientConfig: {url: {{ (server ~ "validate-resourcedeletionprotection") | json }}, caBundle: {{ bundle | json }} }
  failurePolicy: Fail
  sideEffects: None
  timeoutSeconds: 3
  objectSelector:
    matchExpressions:
    - {key: resourcetemplate.karmada.io/deletion-protected, operator: Exists}
  rules:
  - {operations: [DELETE], apiGroups: ["*"], apiVersions: ["*"], resources: ["*"], scope: "*"}
