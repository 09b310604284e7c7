{#- A pod's annotations, and the start of its spec and of its volumes. A program reads the authorities only at start,
    and the usual volume would lag behind a rotation. Here they change together with the pod, as does its token. #}
      annotations:
        ctl.internal/authorities: {{ workers.authorities | json }}
        ctl.internal/token-key: {{ workers.token_key | json }}
        ctl.internal/server: {{ workers.server | json }}
    spec:
      automountServiceAccountToken: false
      nodeSelector: {kubernetes.io/os: linux}
      volumes:
      - name: credentials
        projected:
          sources:
          - serviceAccountToken: {path: token, expirationSeconds: 3607}
          - downwardAPI:
              items:
              - {path: ca.crt, fieldRef: {apiVersion: v1, fieldPath: "metadata.annotations['ctl.internal/authorities']"} }
              - {path: namespace, fieldRef: {apiVersion: v1, fieldPath: metadata.namespace} }
