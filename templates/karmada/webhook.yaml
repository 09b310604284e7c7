{% extends "common/deployment.yaml" %}
{% block container %}
        command:
        - /bin/karmada-webhook
        - --kubeconfig=/pki/kubeconfig
        - {{ port | flag(name="secure-port") }}
        - --cert-dir=/pki
        - --metrics-bind-address=:8080
        - --health-probe-bind-address=:8000
        resources:
          requests: {cpu: 25m, memory: 64Mi}
        readinessProbe:
          httpGet: {scheme: HTTPS, port: main, path: /readyz/}
          periodSeconds: 1
          timeoutSeconds: 15
          failureThreshold: 10
{% endblock %}
