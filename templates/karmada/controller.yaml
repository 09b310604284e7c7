{% extends "common/deployment.yaml" %}
{% block container %}
        command:
{% block command %}{% endblock %}
        - --kubeconfig=/pki/kubeconfig
        - --leader-elect=true
        - --leader-elect-resource-namespace=kube-system
        - --metrics-bind-address=:8080
        - {{ (":" ~ port) | flag(name="health-probe-bind-address") }}
        resources:
          requests: {cpu: 25m, memory: 64Mi}
        livenessProbe:
          httpGet: {port: main, path: /healthz}
          initialDelaySeconds: 15
          periodSeconds: 10
          timeoutSeconds: 15
          failureThreshold: 8
{% endblock %}
