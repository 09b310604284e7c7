{% extends "kubernetes/apiserver.yaml" %}
{% block arguments %}
        # What is stored here is a template for member clusters, and must reach them unchanged.
        - --disable-admission-plugins=StorageObjectInUseProtection,ServiceAccount
{% endblock %}
