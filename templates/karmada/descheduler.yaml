{% extends "karmada/controller.yaml" %}
{% block command %}
        - /bin/karmada-descheduler
{% include "karmada/estimator-client.yaml" %}
{% endblock %}
