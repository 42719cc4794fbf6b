# Vault's injector renders secrets into an emptyDir that the application mounts too, and will do so again. Nothing says
# that of the volume which another workload's native sidecar writes to, so only that one is owed LocalStorage.
# run: podnet plan --to 100.96.0.0/11 -o json
# expect: [.findings[] | select(.severity != "Note") | .code, .object] == ["LocalStorage", "ReplicaSet/default/traced"] and (.podsToRestart | length) == 4
apiVersion: v1
kind: List
items:
- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata: {name: ippools.crd.projectcalico.org}
  spec: {group: crd.projectcalico.org, scope: Cluster, names: {plural: ippools, kind: IPPool},
    versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object,
      x-kubernetes-preserve-unknown-fields: true}}}]}
- apiVersion: apps/v1
  kind: DaemonSet
  metadata: {name: calico-node, namespace: kube-system}
  spec:
    selector: {matchLabels: {k8s-app: calico-node}}
    template:
      metadata: {labels: {k8s-app: calico-node}}
      spec:
        hostNetwork: true
        containers:
        - {name: calico-node, image: "quay.io/calico/node:v3.30.3", env: [{name: DATASTORE_TYPE, value: kubernetes}]}
- apiVersion: crd.projectcalico.org/v1
  kind: IPPool
  metadata: {name: default-ipv4-ippool}
  spec: {cidr: 10.244.0.0/16, blockSize: 26, vxlanMode: Always, natOutgoing: true, nodeSelector: all()}
- apiVersion: v1
  kind: Node
  metadata: {name: node1, labels: {kubernetes.io/os: linux}}
  status: {addresses: [{type: InternalIP, address: 192.0.2.1}], capacity: {pods: "110"}, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Node
  metadata: {name: node2, labels: {kubernetes.io/os: linux}}
  status: {addresses: [{type: InternalIP, address: 192.0.2.2}], capacity: {pods: "110"}, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Pod
  metadata: {name: api-a, annotations: {vault.hashicorp.com/agent-inject: "true", vault.hashicorp.com/agent-inject-status: injected},
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: api, uid: 656db690-0000-4000-8000-000000000000, controller: true}]}
  spec: {nodeName: node1, initContainers: [{name: vault-agent-init, image: "hashicorp/vault:1.19.0",
    volumeMounts: [{name: home-init, mountPath: /home/vault}, {name: vault-secrets, mountPath: /vault/secrets}]}],
    containers: [{name: app, image: example.com/app, volumeMounts: [{name: vault-secrets, mountPath: /vault/secrets}]},
    {name: vault-agent, image: "hashicorp/vault:1.19.0", volumeMounts: [{name: home-sidecar, mountPath: /home/vault},
    {name: vault-secrets, mountPath: /vault/secrets}]}], volumes: [{name: home-init, emptyDir: {medium: Memory}},
    {name: home-sidecar, emptyDir: {medium: Memory}}, {name: vault-secrets, emptyDir: {medium: Memory}}]}
  status: {phase: Running, podIPs: [{ip: 10.244.1.5}], podIP: 10.244.1.5, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Pod
  metadata: {name: api-b, annotations: {vault.hashicorp.com/agent-inject: "true", vault.hashicorp.com/agent-inject-status: injected},
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: api, uid: 656db690-0000-4000-8000-000000000000, controller: true}]}
  spec: {nodeName: node2, initContainers: [{name: vault-agent-init, image: "hashicorp/vault:1.19.0",
    volumeMounts: [{name: home-init, mountPath: /home/vault}, {name: vault-secrets, mountPath: /vault/secrets}]}],
    containers: [{name: app, image: example.com/app, volumeMounts: [{name: vault-secrets, mountPath: /vault/secrets}]},
    {name: vault-agent, image: "hashicorp/vault:1.19.0", volumeMounts: [{name: home-sidecar, mountPath: /home/vault},
    {name: vault-secrets, mountPath: /vault/secrets}]}], volumes: [{name: home-init, emptyDir: {medium: Memory}},
    {name: home-sidecar, emptyDir: {medium: Memory}}, {name: vault-secrets, emptyDir: {medium: Memory}}]}
  status: {phase: Running, podIPs: [{ip: 10.244.2.5}], podIP: 10.244.2.5, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Pod
  metadata: {name: traced-a, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: traced,
    uid: feba82ee-0000-4000-8000-000000000000, controller: true}]}
  spec: {nodeName: node1, initContainers: [{name: tracer, image: example.com/tracer, restartPolicy: Always,
    volumeMounts: [{name: scratch, mountPath: /tmp}]}], containers: [{name: app, image: example.com/app}],
    volumes: [{name: scratch, emptyDir: {}}]}
  status: {phase: Running, podIPs: [{ip: 10.244.1.6}], podIP: 10.244.1.6, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Pod
  metadata: {name: traced-b, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: traced,
    uid: feba82ee-0000-4000-8000-000000000000, controller: true}]}
  spec: {nodeName: node2, initContainers: [{name: tracer, image: example.com/tracer, restartPolicy: Always,
    volumeMounts: [{name: scratch, mountPath: /tmp}]}], containers: [{name: app, image: example.com/app}],
    volumes: [{name: scratch, emptyDir: {}}]}
  status: {phase: Running, podIPs: [{ip: 10.244.2.6}], podIP: 10.244.2.6, conditions: [{type: Ready, status: "True"}]}
