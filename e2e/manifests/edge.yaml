apiVersion: v1
kind: ConfigMap
metadata: {name: edge, namespace: default}
data:
  nginx.conf: |
    user root;
    daemon off;
    pid /tmp/nginx.pid;
    events {}
    http {
      access_log off;
      client_body_temp_path /tmp/1; proxy_temp_path /tmp/2; fastcgi_temp_path /tmp/3; uwsgi_temp_path /tmp/4; scgi_temp_path /tmp/5;
      server { listen 80; return 200 ok; }
    }
---
# One nginx on each of two nodes. Like an ingress controller, it serves on for a while after SIGTERM, with no preStop hook.
apiVersion: apps/v1
kind: Deployment
metadata: {name: edge, namespace: default}
spec:
  replicas: 2
  selector: {matchLabels: {app: edge}}
  template:
    metadata: {labels: {app: edge}}
    spec:
      automountServiceAccountToken: false
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: DoNotSchedule
          labelSelector: {matchLabels: {app: edge}}
      volumes: [{name: config, configMap: {name: edge}}]
      containers:
        - name: nginx
          image: local/stock
          imagePullPolicy: Never
          command:
            - sh
            - -c
            - |
              nginx -e stderr -c /config/nginx.conf &
              server=$!
              trap 'sleep 6; kill -QUIT $server; wait $server' TERM
              wait $server
          volumeMounts: [{name: config, mountPath: /config}]
          readinessProbe: {tcpSocket: {port: 80}, periodSeconds: 1}
---
apiVersion: v1
kind: Service
metadata: {name: edge, namespace: default}
spec:
  type: NodePort
  externalTrafficPolicy: Local
  selector: {app: edge}
  ports: [{port: 80, nodePort: 30080}]
