apiVersion: v1
kind: Service
metadata: {name: primary, namespace: database}
spec: {selector: {statefulset.kubernetes.io/pod-name: postgres-0}, ports: [{port: 5432}]}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: postgres-0}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  claimRef: {name: data-postgres-0, namespace: database}
  hostPath: {path: /var/lib/postgres-data, type: DirectoryOrCreate}
  nodeAffinity:
    required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [node2]}]}]}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: postgres-1}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  claimRef: {name: data-postgres-1, namespace: database}
  hostPath: {path: /var/lib/postgres-data, type: DirectoryOrCreate}
  nodeAffinity:
    required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [node1]}]}]}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: postgres, namespace: database}
spec:
  replicas: 2
  serviceName: postgres
  selector: {matchLabels: {app: postgres}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
  template:
    metadata: {labels: {app: postgres}}
    spec:
      automountServiceAccountToken: false
      volumes: [{name: config, configMap: {name: postgres}}]
      initContainers:
        - name: own-data
          image: local/postgres
          imagePullPolicy: Never
          command: [chown, "postgres:postgres", /data]
          volumeMounts: [{name: data, mountPath: /data}]
      containers:
        - name: postgres
          image: local/postgres
          imagePullPolicy: Never
          securityContext: {runAsUser: 999, runAsGroup: 999}
          env: [{name: PGDATA, value: /data/postgres}, {name: PGHOST, value: /tmp}]
          command:
            - sh
            - -ec
            - |
              if [ -e "$PGDATA/PG_VERSION" ]; then
                echo "the data is there"
              elif [ "$HOSTNAME" = postgres-0 ]; then
                initdb --no-locale --no-sync
              else
                until pg_basebackup --host "$PRIMARY_SERVICE_HOST" --pgdata "$PGDATA" --write-recovery-conf \
                  --checkpoint fast --no-sync; do sleep 1; done
              fi
              exec postgres -h '*' -k /tmp -c hba_file=/config/pg_hba.conf -c jit=off -c wal_keep_size=64MB
          volumeMounts: [{name: data, mountPath: /data}, {name: config, mountPath: /config}]
          readinessProbe: {exec: {command: [pg_isready]}, periodSeconds: 1, timeoutSeconds: 5}
