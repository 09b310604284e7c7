apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: etcd
  labels: {{ labels | json }}
spec:
  replicas: {{ replicas | json }}
  serviceName: etcd
  podManagementPolicy: Parallel
  # ctl chooses which member restarts, and when.
  updateStrategy: {type: OnDelete}
  revisionHistoryLimit: 2
  selector: {matchLabels: {{ labels | json }} }
{%- if policy %}
  persistentVolumeClaimRetentionPolicy:
    whenDeleted: {{ policy.when_deleted | json }}
    whenScaled: {{ policy.when_scaled | json }}
{%- endif %}
  template:
    metadata:
      labels: {{ labels | json }}
    spec:
{% include "common/pod.yaml" %}
{% include "common/spread.yaml" %}
      containers:
      - name: etcd
        image: {{ image | json }}
        imagePullPolicy: {{ spec.images.pullPolicy | json }}
        command: [etcd, "--config-file=/config/$(POD_NAME)"]
        env:
        - name: POD_NAME
          valueFrom: {fieldRef: {fieldPath: metadata.name} }
        ports:
        - {name: client, containerPort: 2379}
        - {name: peer, containerPort: 2380}
        - {name: metrics, containerPort: 2381}
        resources:
          requests: {cpu: 100m, memory: 128Mi}
        startupProbe:
          httpGet: {port: metrics, path: /livez}
          periodSeconds: 1
          timeoutSeconds: 15
          failureThreshold: 900
        # /livez is a local read: neither a lost quorum nor a space alarm fails it.
        livenessProbe:
          httpGet: {port: metrics, path: /livez}
          periodSeconds: 10
          timeoutSeconds: 15
          failureThreshold: 8
        readinessProbe:
          httpGet: {port: metrics, path: /readyz}
          periodSeconds: 1
          timeoutSeconds: 5
          failureThreshold: 3
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: etcd-data, mountPath: /var/lib/etcd}
        - {name: config, mountPath: /config, readOnly: true}
        - {name: certs, mountPath: /pki, readOnly: true}
      volumes:
      - name: config
        configMap: {name: etcd-config}
      - name: certs
        secret: {secretName: {{ certificates | json }} }
{%- if spec.etcd.storageMode == "emptyDir" %}
      - name: etcd-data
        emptyDir: {}
{%- else %}
  volumeClaimTemplates:
  - metadata:
      name: etcd-data
      labels: {{ labels | json }}
    spec:
      accessModes: [ReadWriteOnce]
{%- if spec.etcd.storageClass %}
      storageClassName: {{ spec.etcd.storageClass | json }}
{%- endif %}
      resources:
        requests: {storage: {{ spec.etcd.pvcSize | json }} }
{%- endif %}
