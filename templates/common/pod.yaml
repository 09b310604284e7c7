{#- The start of every pod spec: Pod Security `restricted`, and no access to the host's API. #}
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
{%- if level %}
        seLinuxOptions: {level: {{ level | json }} }
{%- endif %}
{%- if user %}
        runAsUser: {{ user | json }}
{%- endif %}
{%- if group %}
        fsGroup: {{ group | json }}
        fsGroupChangePolicy: OnRootMismatch
{%- endif %}
{%- if spec.images.pullSecrets %}
      imagePullSecrets:
{%- for secret in spec.images.pullSecrets %}
      - name: {{ secret | json }}
{%- endfor %}
{%- endif %}
