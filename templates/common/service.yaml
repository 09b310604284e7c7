apiVersion: v1
kind: Service
metadata:
  name: {{ name | json }}
  labels: {{ labels | json }}
spec:
  selector: {{ labels | json }}
  ports:
  - {name: https, protocol: TCP, port: {{ service_port | json }}, targetPort: main}
