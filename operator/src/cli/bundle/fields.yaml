# The fields that go into a support bundle, by kind. Any other stays out.
#
# A name alone keeps all of that field, and a list counts as each of its items. A name that ends in * is a prefix.
# `secret` marks text that users type: it stays out, and its words are also taken out of messages and logs.

Metadata: &metadata
  name:
  namespace:
  uid:
  generation:
  resourceVersion:
  creationTimestamp:
  deletionTimestamp:
  ownerReferences: {kind, name}
  labels:
    podnet.dev/*:
    app.kubernetes.io/name:
    kubernetes.io/arch:
    kubernetes.io/os:
    node-role.kubernetes.io/*:
    node.kubernetes.io/exclude-from-external-load-balancers:
    topology.kubernetes.io/zone:
  annotations:
    podnet.dev/cordoned:
    podnet.dev/gone:
    podnet.dev/out-of-load-balancers:
    podnet.dev/restored-at:
    podnet.dev/subnets:

Conditions: &conditions {type, status, reason, lastTransitionTime}

Container: &container
  name:
  image:
  resources: {requests, limits}
  command: secret
  args: secret
  env: {name, value: secret}

ContainerStatus: &containerStatus
  name:
  imageID:
  ready:
  restartCount:
  state: &state
    running: {startedAt}
    waiting: {reason}
    terminated: {reason, exitCode, startedAt, finishedAt}
  lastState: *state

PodSpec: &podSpec
  nodeName:
  hostNetwork:
  priorityClassName:
  serviceAccountName:
  tolerations: {key, operator, effect}
  initContainers: *container
  containers: *container
  volumes: {name, hostPath}

NetworkConfig:
  metadata: *metadata
  spec:
    podNetwork:
    serviceCIDRs:
    reservedCIDRs:
    nonMasqueradeCIDRs:
    tunnelSourceCIDRs:
    expectedNodes:
    agent: {image, resources}
    addon:
      type:
      adopt:
      mtu:
      cni:
      nodeSelector:
      tolerations:
      builtin: {backend, networkPolicy, policyImage}
      weave: {image, policyImage, networkPolicy, fastDatapath, passwordSecret}
      flannel: {image, pluginImage, backend, nodeAllocator, migrateBy}
      external: {daemonSet}
    checks: {continuous, targets: {name, http: secret, tcp}}
    rollout: {maxUnavailable, progressDeadlineSeconds, paused}
    migration:
      approval:
      kubeProxy:
      maxConcurrentNodes:
      pauseBefore:
      paused:
      progressDeadlineSeconds:
      restart:
      waves:
      windows:
  status:

NodeNetwork: {metadata: *metadata, spec, status}

Node:
  metadata: *metadata
  spec: {podCIDRs, unschedulable, taints: {key, effect}}
  status:
    addresses:
    allocatable: {cpu, memory, pods}
    conditions: *conditions
    nodeInfo: {architecture, containerRuntimeVersion, kernelVersion, kubeletVersion, osImage}

# `stored` takes the place of its data: what podnet has sealed in it.
ConfigMap:
  metadata: *metadata
  stored:
    peers:
    state:
      format:
      applied:
      settings:
      reachedExpectedNodes:
      migration:
      spentApproval:
      rollout:
      founding:
      adopted: {revision, settings: &weave {image, policyImage, mtu, networkPolicy, fastDatapath, "*": secret}}
      adoptedFlannel: &flannel
        image:
        pluginImage:
        netConf: {Network, IPv6Network, Backend: {Type, "*": secret}}
        "*": secret
      template: {install, agentImage, resources, mtu, nodeSelector, layout, engine, weave: *weave, flannel: *flannel}

Pod:
  metadata: *metadata
  spec: *podSpec
  status:
    phase:
    podIPs:
    conditions: *conditions
    initContainerStatuses: *containerStatus
    containerStatuses: *containerStatus

DaemonSet:
  metadata: *metadata
  spec: {minReadySeconds, updateStrategy, template: {spec: *podSpec}}
  status: {observedGeneration, desiredNumberScheduled, updatedNumberScheduled, numberReady, numberMisscheduled}

Deployment:
  metadata: *metadata
  spec: {replicas, template: {spec: *podSpec}}
  status: {observedGeneration, updatedReplicas, readyReplicas, conditions: *conditions}

Lease: {metadata: *metadata, spec}

Event: {involvedObject: {kind, namespace, name}, type, reason, message, count, eventTime, lastTimestamp}
