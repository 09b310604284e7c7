{#- A short-lived pod whose steps run one after the other. #}
apiVersion: v1
kind: Pod
metadata:
  name: ctl-helper
  labels: {{ labels | json }}
  annotations: {{ annotations | json }}
spec:
{% include "common/pod.yaml" %}
      restartPolicy: Never
      terminationGracePeriodSeconds: 1
      priorityClassName: {{ priority_class | json }}
      nodeName: {{ node | json }}
      nodeSelector: {{ node_selector | json }}
      tolerations: {{ tolerations | json }}
      affinity: {nodeAffinity: {{ node_affinity | json }} }
{%- for step in steps %}
{%- if loop.last %}
      containers:
{%- elif loop.first %}
      initContainers:
{%- endif %}
      - name: {{ step.name | json }}
        image: {{ step.image | json }}
        imagePullPolicy: {{ spec.images.pullPolicy | json }}
        command: {{ step.command | json }}
        resources: {{ resources | json }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
{%- if claim and step.mounts %}
        volumeMounts:
        - {name: etcd-data, mountPath: /var/lib/etcd}
{%- endif %}
{%- endfor %}
{%- if claim %}
      volumes:
      - name: etcd-data
        persistentVolumeClaim: {claimName: {{ claim | json }} }
{%- endif %}
