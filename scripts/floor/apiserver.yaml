apiVersion: v1
kind: Service
metadata: {name: apiserver}
spec:
  selector: {app: apiserver}
  ports: [{port: 6443}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: apiserver}
spec:
  selector: {matchLabels: {app: apiserver}}
  template:
    metadata: {labels: {app: apiserver}}
    spec:
      automountServiceAccountToken: false
      containers:
      - name: apiserver
        image: registry.k8s.io/kube-apiserver:v1.34.3
        command:
        - kube-apiserver
        - --etcd-servers=http://etcd:2379
        - --tls-cert-file=/pki/tls.crt
        - --tls-private-key-file=/pki/tls.key
        - --token-auth-file=/pki/tokens
        - --authorization-mode=RBAC
        - --service-cluster-ip-range=10.96.0.0/12
        - --service-account-issuer=https://kubernetes.default.svc
        - --service-account-key-file=/pki/tls.crt
        - --service-account-signing-key-file=/pki/tls.key
        readinessProbe: {httpGet: {scheme: HTTPS, port: 6443, path: /readyz}, periodSeconds: 1}
        volumeMounts: [{name: pki, mountPath: /pki}]
      volumes: [{name: pki, secret: {secretName: pki}}]
