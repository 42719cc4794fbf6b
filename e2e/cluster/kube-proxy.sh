# shellcheck shell=bash disable=SC2154
# kube-proxy, as a process on each node or as a DaemonSet in kubeadm's layout.

# Without a request, pods that start can keep kube-proxy off two cores for seconds, and it sends calls to a pod that has gone.
proxy_cpu=100m

# proxy_config KUBECONFIG: maxPerCore 0 keeps kube-proxy from resizing this machine's conntrack table.
proxy_config() {
  cat <<YAML
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
clientConnection:
  kubeconfig: $1
clusterCIDR: ${proxy_cidr:-'""'}
conntrack:
  maxPerCore: 0
detectLocalMode: ""
mode: $proxy_mode
oomScoreAdj: 0
YAML
}

start_kube_proxy() {
  proxy_config "$pki/kube-proxy.kubeconfig" >"$state/node$1/kube-proxy.yaml"
  service "$1" kube-proxy kube-proxy --config="$state/node$1/kube-proxy.yaml"
}

# add_kube_proxy ROOT: kube-proxy and this machine's nft and iptables, with the latter's extensions.
add_kube_proxy() {
  local command extensions
  add_programs "$1" kube-proxy nft conntrack iptables
  for command in iptables-{save,restore} ip6tables{,-save,-restore}; do ln -s iptables "$1/usr/bin/$command"; done
  for extensions in /usr/lib{,64,/*-linux-*}/xtables; do
    [[ -d $extensions ]] || continue
    mkdir -p "$1$extensions"
    cp -a "$extensions/." "$1$extensions"
    copy_libraries "$1" "$extensions/libxt_statistic.so"
  done
}

pack_kube_proxy() { pack_busybox local/kube-proxy null add_kube_proxy; }

deploy_kube_proxy() {
  local account=/var/run/secrets/kubernetes.io/serviceaccount
  kube apply -f - >/dev/null <<YAML
apiVersion: v1
kind: ServiceAccount
metadata: {name: kube-proxy, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: kube-proxy}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:node-proxier"}
subjects: [{kind: ServiceAccount, name: kube-proxy, namespace: kube-system}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: kube-proxy, namespace: kube-system, labels: {app: kube-proxy}}
data:
  config.conf: |
$(proxy_config /var/lib/kube-proxy/kubeconfig.conf | sed 's/^/    /')
  kubeconfig.conf: |
    apiVersion: v1
    kind: Config
    current-context: default
    contexts: [{name: default, context: {cluster: default, user: default}}]
    users: [{name: default, user: {tokenFile: $account/token}}]
    clusters: [{name: default, cluster: {server: "$(api_url)", certificate-authority: $account/ca.crt}}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: kube-proxy, namespace: kube-system, labels: {k8s-app: kube-proxy}}
spec:
  selector: {matchLabels: {k8s-app: kube-proxy}}
  updateStrategy: {type: RollingUpdate}
  template:
    metadata: {labels: {k8s-app: kube-proxy}}
    spec:
      hostNetwork: true
      serviceAccountName: kube-proxy
      priorityClassName: system-node-critical
      tolerations: [{operator: Exists}]
      volumes: [{name: kube-proxy, configMap: {name: kube-proxy}}]
      containers:
        - name: kube-proxy
          image: local/kube-proxy
          imagePullPolicy: Never
          command: [kube-proxy, --config=/var/lib/kube-proxy/config.conf, "--hostname-override=\$(NODE_NAME)"]
          env: [{name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
          resources: {requests: {cpu: $proxy_cpu}}
          securityContext: {privileged: true}
          volumeMounts: [{name: kube-proxy, mountPath: /var/lib/kube-proxy}]
YAML
}
