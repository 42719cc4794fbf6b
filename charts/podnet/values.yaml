# The image of the operator, the agent and the probe pods. The default is what `make image` builds.
image:
  repository: podnet
  tag: dev
  pullPolicy: IfNotPresent
# Secrets in kube-system for pulling it, as a list of {name: ...}.
imagePullSecrets: []

networkConfig:
  # Whether the release holds the NetworkConfig. If not, apply one yourself.
  create: false
  # Its spec. Only podNetwork.cidrs is required; see docs/api.md.
  spec: {}

# The API server's own address, for clusters where the kubernetes Service does not work before the pod network does.
apiServer:
  host: ""
  port: ""

workloads:
  # Lets the operator patch Deployments, which spec.migration.restart: Rollout needs.
  rollout: false

flannel:
  # Lets the operator delete and create Nodes, which moving Flannel to a new range needs.
  # Unset, it is on only when networkConfig.spec.addon.type is Flannel.
  recreateNodes: null

# The operator's and the agent's logs: text or json.
logFormat: text

metrics:
  # The operator serves /metrics and its probes on this port of its node.
  port: 9745
  # Serve them on the node's address, without authentication, and add a Service. Otherwise only on 127.0.0.1.
  expose: false
  # For the Prometheus Operator. `labels` are what your Prometheus selects by. The ServiceMonitor implies `expose`.
  serviceMonitor: {enabled: false, interval: 30s, labels: {}}
  alerts: {enabled: false, labels: {}}

operator:
  # One leads; any others stand by, each on a node of its own.
  replicas: 1
  # Admission policies hold its token to podnet's own work. See docs/security.md before you turn them off.
  confined: true
  resources:
    requests: {cpu: 20m, memory: 64Mi}
  nodeSelector: {}
  # Added to the tolerations that it needs to start on a node with no network.
  tolerations: []
