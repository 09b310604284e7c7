{#- It has no pods and no claims. It only adopts etcd's revisions, so that they go when it does. #}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ctl-sweeper
  labels: {{ labels | json }}
spec:
  replicas: 0
  serviceName: ctl-sweeper
  selector: {matchLabels: {{ etcd | json }} }
  template:
    metadata:
      labels: {{ etcd | json }}
    spec:
      containers:
      - {name: never-started, image: never-pulled}
