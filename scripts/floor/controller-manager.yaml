apiVersion: apps/v1
kind: Deployment
metadata: {name: controller-manager}
spec:
  selector: {matchLabels: {app: controller-manager}}
  template:
    metadata: {labels: {app: controller-manager}}
    spec:
      automountServiceAccountToken: false
      containers:
      - name: controller-manager
        image: registry.k8s.io/kube-controller-manager:v1.34.3
        command: [kube-controller-manager, --kubeconfig=/pki/kubeconfig, --tls-cert-file=/pki/tls.crt, --tls-private-key-file=/pki/tls.key]
        readinessProbe: {httpGet: {scheme: HTTPS, port: 10257, path: /healthz}, periodSeconds: 1}
        volumeMounts: [{name: pki, mountPath: /pki}]
      volumes: [{name: pki, secret: {secretName: pki}}]
