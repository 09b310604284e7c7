{% extends "karmada/controller.yaml" %}
{% block command %}
        - /bin/karmada-controller-manager
{% endblock %}
