{#- Inside the plane: the Cluster API, which the aggregated server on the host answers. #}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ namespace | json }}
  labels: {karmada.io/system: "true"}
---
apiVersion: v1
kind: Service
metadata:
  name: karmada-aggregated-apiserver
  namespace: {{ namespace | json }}
spec:
  type: ExternalName
  externalName: {{ ("karmada-aggregated-apiserver." ~ namespace ~ ".svc") | json }}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata:
  name: v1alpha1.cluster.karmada.io
  labels: {app: karmada-aggregated-apiserver, apiserver: "true"}
spec:
  group: cluster.karmada.io
  version: v1alpha1
  groupPriorityMinimum: 2000
  versionPriority: 10
  caBundle: {{ bundle | json }}
  service: {name: karmada-aggregated-apiserver, namespace: {{ namespace | json }} }
{#- The CRDs that convert through the webhook. These are patches, for data that came without an archive. #}
{%- for plural in ["resourcebindings", "clusterresourcebindings"] %}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: {{ (plural ~ ".work.karmada.io") | json }}
spec:
  conversion:
    strategy: Webhook
    webhook:
      conversionReviewVersions: [v1]
      clientConfig:
        url: {{ ("https://karmada-webhook." ~ namespace ~ ".svc:443/convert") | json }}
        caBundle: {{ bundle | json }}
{%- endfor %}
