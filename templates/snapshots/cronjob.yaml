apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ name | json }}
  labels: {{ labels | json }}
spec:
  schedule: {{ schedule | json }}
{%- if time_zone %}
  timeZone: {{ time_zone | json }}
{%- endif %}
  suspend: false
  concurrencyPolicy: Forbid
  # Without it, an old controller gives up for good after missing a hundred runs.
  startingDeadlineSeconds: {{ deadline | json }}
  successfulJobsHistoryLimit: 1
  failedJobsHistoryLimit: 1
  jobTemplate:
    metadata:
      labels: {{ labels | json }}
    spec:
      backoffLimit: 2
      # A pod that hangs, or cannot pull its image, would otherwise keep every later run from starting.
      activeDeadlineSeconds: {{ deadline | json }}
      template: {{ pod | json }}
