{#- Only ready members, which are part of a quorum. #}
apiVersion: v1
kind: Service
metadata:
  name: {{ service | json }}
  labels: {{ labels | json }}
spec:
  selector: {{ labels | json }}
  ports:
  - {name: client, protocol: TCP, port: 2379}
