{% extends "common/deployment.yaml" %}
{% block container %}
        command:
        - /bin/karmada-scheduler-estimator
        - --kubeconfig=/member/kubeconfig
        - {{ cluster | flag(name="cluster-name") }}
        - {{ port | flag(name="server-port") }}
        - --grpc-auth-cert-file=/pki/tls.crt
        - --grpc-auth-key-file=/pki/tls.key
        - --grpc-client-ca-file=/pki/ca.crt
        - --metrics-bind-address=:8080
        - --health-probe-bind-address=:10351
        resources:
          requests: {cpu: 25m, memory: 64Mi}
        # Its gRPC port opens only once the member answers, and a member that is down must not hold up the plane.
        readinessProbe:
          httpGet: {port: 10351, path: /healthz}
          periodSeconds: 1
          timeoutSeconds: 15
          failureThreshold: 10
{% endblock %}
