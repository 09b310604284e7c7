{% extends "karmada/aggregated-apiserver.yaml" %}
{% block storage %}
        - --metrics-bind-address=:8080
{% endblock %}
