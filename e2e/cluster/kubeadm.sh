# shellcheck shell=bash disable=SC2154
# The cluster as kubeadm builds it: static pods, the Node authorizer, and kubeadm's own kube-proxy and CoreDNS.
# etcd is external, since Debian's predates the flags that kubeadm would give it.

repository=local.invalid/k8s
join_token=podnet.0123456789abcdef # the cluster has no route in or out

# add_component ROOT PROGRAM: `env` brings the loader, which these programs name by a path that ldd does not list.
add_component() { add_programs "$1" "$2" env; }

add_kubeadm_proxy() {
  add_kube_proxy "$1"
  mkdir -p "$1/usr/local/bin"
  ln -s /usr/bin/kube-proxy "$1/usr/local/bin/"
}

pack_components() {
  local component
  for component in kube-{apiserver,controller-manager,scheduler}; do
    pack_busybox "$repository/$component:v$k8s_version" null add_component "$component"
  done
  pack_busybox "$repository/kube-proxy:v$k8s_version" null add_kubeadm_proxy
  pack_busybox "$repository/coredns:local" '["/usr/bin/coredns"]' add_component coredns
}

# registration N [TAINTS]
registration() {
  cat <<YAML
nodeRegistration:
  taints: []
  imagePullPolicy: Never
  ignorePreflightErrors: [all]
  kubeletExtraArgs: [{name: node-ip, value: "$(node_addresses "$1")"}${2:+, {name: register-with-taints, value: \"$2\"\}}]
YAML
}

cluster_configuration() {
  cat <<YAML
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
bootstrapTokens: [{token: $join_token}]
localAPIEndpoint: {advertiseAddress: "$(api_address)"}
$(registration 1)
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v$k8s_version
imageRepository: $repository
dns: {imageTag: local}
etcd: {external: {endpoints: ["http://127.0.0.1:2379"]}}
apiServer: {certSANs: [127.0.0.1]}
networking: {podSubnet: "$pod_cidr", serviceSubnet: "$service_cidr"}
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: $proxy_mode
conntrack: {maxPerCore: 0}
oomScoreAdj: 0
---
$(kubelet_config)
YAML
}

join_configuration() {
  cat <<YAML
apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
discovery:
  bootstrapToken: {apiServerEndpoint: "$(api_url | cut -d/ -f3)", token: $join_token, unsafeSkipCAVerification: true}
$(registration "$@")
YAML
}

# run_kubeadm N init|join CONFIGURATION: does nothing on a node that has only rebooted.
run_kubeadm() {
  local dir=$state/node$1
  start_containerd "$1"
  # kubelet exits until kubeadm has written its files, and is started again, as under systemd.
  # shellcheck disable=SC2016
  service "$1" kubelet bash -c '. /var/lib/kubelet/kubeadm-flags.env && exec kubelet $KUBELET_KUBEADM_ARGS "$@"' - \
    --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf --kubeconfig=/etc/kubernetes/kubelet.conf \
    --config=/var/lib/kubelet/config.yaml
  [[ ! -e $dir/kubeadm.yaml ]] || return 0
  echo "$3" >"$dir/kubeadm.yaml"
  on "$1" timeout 240 kubeadm "$2" --config "$dir/kubeadm.yaml" >"$dir/kubeadm.log" 2>&1 ||
    die "kubeadm $2 failed on node$1: $(tail -n 5 "$dir/kubeadm.log")"
}

kubeadm_control_plane() {
  start_etcd
  run_kubeadm 1 init "$(cluster_configuration)"
  on 1 sed "s|server: .*|server: https://$(api_port)|" /etc/kubernetes/admin.conf >"$KUBECONFIG"
  chmod 600 "$KUBECONFIG"
  await "the API server" kube get --raw /readyz
  kube --namespace kube-system set resources daemonset kube-proxy --requests="cpu=$proxy_cpu" >/dev/null
  # There is nowhere to forward to, and conda-forge's CoreDNS predates other parts of kubeadm's Corefile.
  kube --namespace kube-system patch configmap coredns \
    --patch '{"data": {"Corefile": ".:53 {\n health {\n lameduck 5s\n }\n ready\n kubernetes cluster.local in-addr.arpa\n}\n"}}' >/dev/null
}

# kubeadm_worker N [TAINTS]
kubeadm_worker() { run_kubeadm "$1" join "$(join_configuration "$@")"; }
