{%- set server = "karmada-search" %}
{%- set apis = [["search.karmada.io", "v1alpha1", 2000, 10]] %}
{% include "karmada/aggregated-api.yaml" %}
