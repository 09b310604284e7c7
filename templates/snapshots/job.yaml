{#- ctl moves the deadline on for as long as it runs. After a kill, the host ends the Job and deletes it. #}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ job | json }}
  labels: {{ pod.metadata.labels | json }}
spec:
  backoffLimit: 0
  activeDeadlineSeconds: {{ deadline | json }}
  ttlSecondsAfterFinished: 15
  template: {{ pod | json }}
