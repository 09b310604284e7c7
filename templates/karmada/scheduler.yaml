{% extends "karmada/controller.yaml" %}
{% block command %}
        - /bin/karmada-scheduler
        - --enable-scheduler-estimator=true
        - {{ namespace | flag(name="scheduler-estimator-service-namespace") }}
        - --scheduler-estimator-ca-file=/pki/ca.crt
        - --scheduler-estimator-cert-file=/pki/estimator-client.crt
        - --scheduler-estimator-key-file=/pki/estimator-client.key
{% endblock %}
