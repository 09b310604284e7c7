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
{%- if spec.workers %}
        - --allocate-node-cidrs=true
        - {{ spec.workers.podCidr | flag(name="cluster-cidr") }}
{%- endif %}
{% block arguments %}
{#- During a rotation, the signing requests show which nodes have the new authority. #}
        - --controllers=*,bootstrapsigner,tokencleaner{% if keeps_signing_requests %},-csrcleaner{% endif %}
{% endblock %}
        resources:
          requests: {cpu: 50m, memory: 128Mi}
{% include "common/controller-probes.yaml" %}
{% endblock %}
