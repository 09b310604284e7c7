apiVersion: v1
kind: Service
metadata:
  name: {{ name | json }}
  labels: {{ labels | json }}
  annotations: {{ spec.service.annotations | json }}
spec:
  type: {{ spec.service.type | json }}
  selector: {{ labels | json }}
  ports:
  - name: https
    protocol: TCP
    port: {{ service_port | json }}
    targetPort: main
{%- if node_port %}
    nodePort: {{ node_port | json }}
{%- endif %}
