{% extends "common/deployment.yaml" %}
{% block container %}
        command:
        - kube-controller-manager
        - --kubeconfig=/pki/kubeconfig
        - --authentication-kubeconfig=/pki/kubeconfig
        - --authorization-kubeconfig=/pki/kubeconfig
        # With the lookup, it exits if the API server is not in its Service yet.
        - --authentication-skip-lookup=true
        - {{ port | flag(name="secure-port") }}
        - --tls-cert-file=/pki/tls.crt
        - --tls-private-key-file=/pki/tls.key
        - --client-ca-file=/pki/ca.crt
        - --root-ca-file=/pki/ca.crt
        - --cluster-signing-cert-file=/pki/signer.crt
        - --cluster-signing-key-file=/pki/ca.key
        - --service-account-private-key-file=/pki/sa.key
        - --use-service-account-credentials=true
        - {{ spec.serviceCidr | flag(name="service-cluster-ip-range") }}
        - --leader-elect=true
        # At the default rate, fetching a token for each controller takes five seconds of every start.
        - --kube-api-qps=100
        - --kube-api-burst=200
        - --profiling=false
{% block arguments %}
        - --controllers=*,bootstrapsigner,tokencleaner
{% endblock %}
        resources:
          requests: {cpu: 50m, memory: 128Mi}
        startupProbe:
          httpGet: {scheme: HTTPS, port: main, path: /healthz}
          periodSeconds: 1
          timeoutSeconds: 15
          failureThreshold: 300
        livenessProbe:
          httpGet: {scheme: HTTPS, port: main, path: /healthz}
          periodSeconds: 10
          timeoutSeconds: 15
          failureThreshold: 8
{% endblock %}
