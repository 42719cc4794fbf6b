apiVersion: apps/v1
kind: DaemonSet
metadata: {name: caller, namespace: default}
spec:
  selector: {matchLabels: {app: caller}}
  template:
    metadata: {labels: {app: caller, workload: traffic}}
    spec:
      terminationGracePeriodSeconds: 4
      automountServiceAccountToken: false
      volumes: [{name: log, hostPath: {path: /var/log/traffic, type: DirectoryOrCreate}}]
      containers:
        - name: caller
          image: local/traffic
          imagePullPolicy: Never
          args: [load, /log/calls, "$UNTIL", "$TARGETS"]
          resources: {requests: {cpu: 50m}}
          volumeMounts: [{name: log, mountPath: /log}]
