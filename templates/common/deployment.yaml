apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ name | json }}
  labels: {{ labels | json }}
spec:
  replicas: {{ replicas | json }}
  revisionHistoryLimit: 2
  selector: {matchLabels: {{ labels | json }} }
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: {{ labels | json }}
    spec:
{% include "common/pod.yaml" %}
{% include "common/spread.yaml" %}
      containers:
      - name: {{ name | json }}
        image: {{ image | json }}
        imagePullPolicy: {{ spec.images.pullPolicy | json }}
        env:
        - name: POD_IP
          valueFrom: {fieldRef: {fieldPath: status.podIP} }
        ports:
        - {name: main, containerPort: {{ port | json }} }
        volumeMounts:
        - {name: certs, mountPath: /pki, readOnly: true}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]
{% block capabilities %}{% endblock %}
{% block container %}{% endblock %}
      volumes:
      - name: certs
        secret: {secretName: {{ certificates | json }} }
