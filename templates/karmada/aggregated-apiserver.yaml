{% extends "common/deployment.yaml" %}
{% block container %}
{#- These hooks of karmada-search wait for its own API, which has no endpoint until a pod is ready. #}
{%- set excluded = "" %}
{%- if name == "karmada-search" %}
{%- set excluded = "&exclude=poststarthook/start-karmada-informers&exclude=poststarthook/start-karmada-search-controller&exclude=poststarthook/start-karmada-proxy-controller&exclude=poststarthook/search-storage-cache-readiness" %}
{%- endif %}
        command:
        - {{ ("/bin/" ~ name) | json }}
        - --kubeconfig=/pki/kubeconfig
        - --authentication-kubeconfig=/pki/kubeconfig
        - --authorization-kubeconfig=/pki/kubeconfig
        # With the lookup, it exits if the API server is not in its Service yet.
        - --authentication-skip-lookup=true
        - --client-ca-file=/pki/ca.crt
        - --requestheader-client-ca-file=/pki/front-proxy-ca.crt
        - --requestheader-allowed-names=front-proxy-client
        - {{ port | flag(name="secure-port") }}
        - --tls-cert-file=/pki/tls.crt
        - --tls-private-key-file=/pki/tls.key
        - --tls-min-version=VersionTLS13
{% block storage %}
        - {{ etcd_servers | flag(name="etcd-servers") }}
        - {{ spec.etcd.keyPrefix | flag(name="etcd-prefix") }}
        - --etcd-cafile=/pki/etcd-ca.crt
        - --etcd-certfile=/pki/etcd-client.crt
        - --etcd-keyfile=/pki/etcd-client.key
{% endblock %}
        - --profiling=false
        resources:
          requests: {cpu: 50m, memory: 64Mi}
        startupProbe:
          httpGet: {scheme: HTTPS, port: main, path: {{ ("/livez?exclude=etcd" ~ excluded) | json }} }
          periodSeconds: 1
          timeoutSeconds: 15
          failureThreshold: 300
        livenessProbe:
          httpGet: {scheme: HTTPS, port: main, path: {{ ("/livez?exclude=etcd" ~ excluded) | json }} }
          periodSeconds: 10
          timeoutSeconds: 15
          failureThreshold: 8
        readinessProbe:
          httpGet: {scheme: HTTPS, port: main, path: {{ ("/readyz" ~ excluded) | replace(from="z&", to="z?") | json }} }
          periodSeconds: 1
          timeoutSeconds: 15
          failureThreshold: 10
{% endblock %}
