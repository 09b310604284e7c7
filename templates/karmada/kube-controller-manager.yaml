{% extends "kubernetes/controller-manager.yaml" %}
{% block arguments %}
        # No workload controllers: a Deployment in Karmada makes no pods there.
        - --controllers=namespace,garbagecollector,serviceaccount-token,ttl-after-finished,bootstrapsigner,tokencleaner,csrcleaner,csrsigning,clusterrole-aggregation
{% endblock %}
