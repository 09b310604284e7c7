{%- set server = "karmada-metrics-adapter" %}
{%- set apis = [["metrics.k8s.io", "v1beta1", 2000, 10], ["custom.metrics.k8s.io", "v1beta1", 100, 200], ["custom.metrics.k8s.io", "v1beta2", 100, 200]] %}
{% include "karmada/aggregated-api.yaml" %}
