apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ name | json }}
  labels: {{ labels | json }}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {{ labels | json }} }
