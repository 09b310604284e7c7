{%- if gateway %}
apiVersion: {{ ("gateway.networking.k8s.io/" ~ version) | json }}
kind: TLSRoute
metadata:
  name: {{ name | json }}
  labels: {{ labels | json }}
  annotations: {{ annotations | json }}
spec:
  parentRefs:
  - {group: gateway.networking.k8s.io, kind: Gateway, namespace: {{ gateway[0] | json }}, name: {{ gateway[1] | json }} }
  hostnames: [{{ spec.route.hostname | json }}]
  rules:
  - backendRefs:
    - {group: "", kind: Service, name: {{ name | json }}, port: {{ service_port | json }}, weight: 1}
{%- else %}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ name | json }}
  labels: {{ labels | json }}
  annotations:
{%- for controller in ["nginx.ingress.kubernetes.io", "haproxy.org", "haproxy-ingress.github.io"] %}
{%- if (controller ~ "/ssl-passthrough") not in annotations %}
    {{ (controller ~ "/ssl-passthrough") | json }}: "true"
{%- endif %}
{%- endfor %}
{%- for key, value in annotations %}
    {{ key | json }}: {{ value | json }}
{%- endfor %}
spec:
  ingressClassName: {{ spec.route.ingressClass | json }}
  rules:
  - host: {{ spec.route.hostname | json }}
    http:
      paths:
      - path: /
        pathType: Prefix
        backend:
          service: {name: {{ name | json }}, port: {number: {{ service_port | json }} } }
{%- endif %}
