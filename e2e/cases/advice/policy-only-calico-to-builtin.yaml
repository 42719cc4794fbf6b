# Flannel carries the traffic, and a Calico with no networking backend enforces policy on it. Calico is no second addon,
# and a move to Builtin with its engine turned off is owed a Risk that enforcement ends.
# run: echo '{"apiVersion": "podnet.dev/v1alpha1", "kind": "NetworkConfig", "metadata": {"name": "cluster"}, "spec": {"podNetwork": {"cidrs": ["100.96.0.0/11"]}, "addon": {"type": "Builtin", "adopt": true, "builtin": {"networkPolicy": false}}}}' | podnet plan -f - -o json
# expect: .from.addon == "Flannel" and any(.findings[]; .code == "NetworkPolicyEnforcement" and .severity == "Risk" and (.message | test("calico"; "i"))) and all(.findings[]; .code != "SeveralAddons")
apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: Node
  metadata: {name: node1, labels: {kubernetes.io/os: linux}}
  spec: {podCIDRs: [10.244.1.0/24]}
  status: {addresses: [{type: InternalIP, address: 192.0.2.1}], capacity: {pods: "110"}, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Node
  metadata: {name: node2, labels: {kubernetes.io/os: linux}}
  spec: {podCIDRs: [10.244.2.0/24]}
  status: {addresses: [{type: InternalIP, address: 192.0.2.2}], capacity: {pods: "110"}, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: ConfigMap
  metadata: {name: kube-flannel-cfg, namespace: kube-system}
  data:
    net-conf.json: '{"Network": "10.244.0.0/16", "Backend": {"Type": "vxlan"}}'
    cni-conf.json: '{"name": "cbr0", "cniVersion": "0.3.1", "plugins": [{"type": "flannel", "delegate": {"isDefaultGateway": true}}]}'
- apiVersion: apps/v1
  kind: DaemonSet
  metadata: {name: kube-flannel-ds, namespace: kube-system}
  spec:
    selector: {matchLabels: {app: flannel}}
    template:
      metadata: {labels: {app: flannel}}
      spec:
        hostNetwork: true
        containers:
        - {name: kube-flannel, image: "ghcr.io/flannel-io/flannel:v0.27.4", command: [/opt/bin/flanneld, --ip-masq, --kube-subnet-mgr],
          volumeMounts: [{name: cfg, mountPath: /etc/kube-flannel}]}
        volumes:
        - {name: cfg, configMap: {name: kube-flannel-cfg}}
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
        - {name: calico-node, image: "quay.io/calico/node:v3.30.3",
          env: [{name: DATASTORE_TYPE, value: kubernetes}, {name: CALICO_NETWORKING_BACKEND, value: none},
          {name: CALICO_MANAGE_CNI, value: "false"}, {name: CLUSTER_TYPE, value: k8s}]}
- apiVersion: v1
  kind: Pod
  metadata: {name: web-a, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web, uid: 8fae1f1b-0000-4000-8000-000000000000,
    controller: true}]}
  spec: {nodeName: node1, containers: [{name: app, image: example.com/app}]}
  status: {phase: Running, podIPs: [{ip: 10.244.1.5}], podIP: 10.244.1.5, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Pod
  metadata: {name: web-b, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web, uid: 8fae1f1b-0000-4000-8000-000000000000,
    controller: true}]}
  spec: {nodeName: node2, containers: [{name: app, image: example.com/app}]}
  status: {phase: Running, podIPs: [{ip: 10.244.2.5}], podIP: 10.244.2.5, conditions: [{type: Ready, status: "True"}]}
- apiVersion: networking.k8s.io/v1
  kind: NetworkPolicy
  metadata: {name: deny-all}
  spec: {podSelector: {}, policyTypes: [Ingress]}
