{% extends "common/deployment.yaml" %}
{% block container %}
        command:
        - kube-scheduler
        - --kubeconfig=/pki/kubeconfig
        - --authentication-kubeconfig=/pki/kubeconfig
        - --authorization-kubeconfig=/pki/kubeconfig
        - --authentication-skip-lookup=true
        - {{ port | flag(name="secure-port") }}
        - --tls-cert-file=/pki/tls.crt
        - --tls-private-key-file=/pki/tls.key
        - --client-ca-file=/pki/ca.crt
        - --leader-elect=true
        - --profiling=false
        resources:
          requests: {cpu: 25m, memory: 64Mi}
{% include "common/controller-probes.yaml" %}
{% endblock %}
