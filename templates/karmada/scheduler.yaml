{% extends "karmada/controller.yaml" %}
{% block command %}
        - /bin/karmada-scheduler
        - --enable-scheduler-estimator=true
{% include "karmada/estimator-client.yaml" %}
{% endblock %}
