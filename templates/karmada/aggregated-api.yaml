{#- Inside the plane: the APIs that `server` answers from the host. A row of `apis` is the group, the version, and
    their priorities. An APIService comes first, since it must not outlast its Service. #}
{%- for api in apis %}
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata:
  name: {{ (api[1] ~ "." ~ api[0]) | json }}
  labels: {app: {{ server | json }}, apiserver: "true"}
spec:
  group: {{ api[0] | json }}
  version: {{ api[1] | json }}
  groupPriorityMinimum: {{ api[2] | json }}
  versionPriority: {{ api[3] | json }}
  caBundle: {{ bundle | json }}
  service: {name: {{ server | json }}, namespace: {{ namespace | json }} }
---
{%- endfor %}
apiVersion: v1
kind: Service
metadata:
  name: {{ server | json }}
  namespace: {{ namespace | json }}
spec:
  type: ExternalName
  externalName: {{ (server ~ "." ~ namespace ~ ".svc") | json }}
