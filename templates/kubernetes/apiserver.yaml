{% extends "common/deployment.yaml" %}
{% block capabilities %}
            # The binary carries this file capability, and cannot be started without it.
            add: [NET_BIND_SERVICE]
{% endblock %}
{% block container %}
        command:
        - kube-apiserver
        - --advertise-address=$(POD_IP)
        - {{ port | flag(name="secure-port") }}
        - --tls-cert-file=/pki/tls.crt
        - --tls-private-key-file=/pki/tls.key
        - --tls-min-version=VersionTLS12
        - --client-ca-file=/pki/ca.crt
        - --authorization-mode=Node,RBAC
        - --enable-bootstrap-token-auth=true
        - --allow-privileged=true
        - --profiling=false
        - {{ etcd_servers | flag(name="etcd-servers") }}
        - {{ spec.etcd.keyPrefix | flag(name="etcd-prefix") }}
        - --etcd-cafile=/pki/etcd-ca.crt
        - --etcd-certfile=/pki/etcd-client.crt
        - --etcd-keyfile=/pki/etcd-client.key
        - {{ spec.serviceCidr | flag(name="service-cluster-ip-range") }}
        - {{ spec.tokenIssuer | flag(name="service-account-issuer") }}
        - --service-account-key-file=/pki/sa.pub
        - --service-account-signing-key-file=/pki/sa.key
        - --proxy-client-cert-file=/pki/front-proxy-client.crt
        - --proxy-client-key-file=/pki/front-proxy-client.key
        - --requestheader-client-ca-file=/pki/front-proxy-ca.crt
        - --requestheader-allowed-names=front-proxy-client
        - --requestheader-username-headers=X-Remote-User
        - --requestheader-group-headers=X-Remote-Group
        - --requestheader-extra-headers-prefix=X-Remote-Extra-
        # Keeps serving until the host has taken the pod out of its Service.
        - --shutdown-delay-duration=3s
        - --shutdown-send-retry-after=true
{%- if encrypts %}
        - --encryption-provider-config=/pki/encryption-config.json
{%- endif %}
{%- if spec.workers %}
        - --kubelet-client-certificate=/pki/kubelet-client.crt
        - --kubelet-client-key=/pki/kubelet-client.key
        - --kubelet-preferred-address-types=InternalIP,ExternalIP,Hostname
        # Workers cannot reach this pod, so ctl writes the endpoints of Service kubernetes.
        - --endpoint-reconciler-type=none
        # The address of a Service inside the plane means nothing on the host.
        - --enable-aggregator-routing=true
{%- endif %}
{%- if audits %}
        - --audit-policy-file=/pki/audit-policy.yaml
        - --audit-log-path=-
{%- endif %}
{%- if spec.oidc %}
        - {{ spec.oidc.issuerUrl | flag(name="oidc-issuer-url") }}
        - {{ spec.oidc.clientId | flag(name="oidc-client-id") }}
        - --oidc-signing-algs=RS256,ES256
{%- if spec.oidc.usernameClaim %}
        - {{ spec.oidc.usernameClaim | flag(name="oidc-username-claim") }}
{%- endif %}
{%- if spec.oidc.groupsClaim %}
        - {{ spec.oidc.groupsClaim | flag(name="oidc-groups-claim") }}
        # Otherwise whoever names a group at the issuer could name it system:masters.
        - "--oidc-groups-prefix=oidc:"
{%- endif %}
{%- if spec.oidc.ca %}
        - --oidc-ca-file=/pki/oidc-ca.pem
{%- endif %}
{%- endif %}
{% block arguments %}
        - --enable-admission-plugins=NodeRestriction
{% endblock %}
        resources:
          requests: {cpu: 100m, memory: 256Mi}
        startupProbe:
          httpGet: {scheme: HTTPS, port: main, path: "/livez?exclude=etcd"}
          periodSeconds: 1
          timeoutSeconds: 15
          failureThreshold: 300
        # A restart does not bring etcd back.
        livenessProbe:
          httpGet: {scheme: HTTPS, port: main, path: "/livez?exclude=etcd"}
          periodSeconds: 10
          timeoutSeconds: 15
          failureThreshold: 8
        readinessProbe:
          httpGet: {scheme: HTTPS, port: main, path: /readyz}
          periodSeconds: 1
          timeoutSeconds: 15
          failureThreshold: 10
{% endblock %}
