apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ name | json }}
  labels: {{ labels | json }}
  annotations: {{ annotations | json }}
spec:
  accessModes: [ReadWriteOnce]
  storageClassName: {{ class | json }}
  volumeName: {{ volume | json }}
  resources:
    requests: {storage: {{ size | json }} }
