        startupProbe:
          httpGet: {scheme: HTTPS, port: main, path: /healthz}
          periodSeconds: 1
          timeoutSeconds: 15
          failureThreshold: 300
        livenessProbe:
          httpGet: {scheme: HTTPS, port: main, path: /healthz}
          periodSeconds: 10
          timeoutSeconds: 15
          failureThreshold: 8
