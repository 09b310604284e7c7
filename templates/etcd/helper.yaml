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
{%- for list in [["initContainers", first_steps], ["containers", last_steps]] %}
      {{ list[0] | json }}:
{%- for step in list[1] %}
      - name: {{ step.name | json }}
        image: {{ step.image | json }}
        imagePullPolicy: {{ spec.images.pullPolicy | json }}
        command: {{ step.command | json }}
        resources: {{ resources | json }}
        terminationMessagePolicy: FallbackToLogsOnError
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
{%- endfor %}
{%- endfor %}
