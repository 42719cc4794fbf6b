# shellcheck shell=bash disable=SC2154
# Credentials, the control plane, and the container runtime and kubelet on each node.

pki=$state/pki

make_certificates() {
  local key=(-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30)
  mkdir -p "$pki"
  {
    openssl req -x509 "${key[@]}" -subj /CN=podnet-e2e -keyout "$pki/ca.key" -out "$pki/ca.crt"
    openssl req -x509 "${key[@]}" -subj /O=system:masters/CN=kube-apiserver \
      -CA "$pki/ca.crt" -CAkey "$pki/ca.key" -keyout "$pki/api.key" -out "$pki/api.crt" \
      -addext basicConstraints=CA:FALSE \
      -addext "subjectAltName=IP:127.0.0.1,IP:172.30.0.1$control,IP:fd30::1$control,IP:$(service_address 1),DNS:kubernetes.default.svc"
    openssl ecparam -name prime256v1 -genkey -noout -out "$pki/sa.key"
  } 2>"$pki/openssl.log" || die "openssl failed: $(<"$pki/openssl.log")"
}

# make_user USER SERVER FILE: every component is an administrator, but has its own name in the audit log.
make_user() {
  local token
  token=$(openssl rand -hex 16)
  echo "$token,$1,$1,system:masters" >>"$pki/tokens.csv"
  cat >"$3" <<YAML
apiVersion: v1
kind: Config
current-context: $name
contexts: [{name: $name, context: {cluster: $name, user: $1}}]
users: [{name: $1, user: {token: "$token"}}]
clusters: [{name: $name, cluster: {server: "$2", certificate-authority: "$pki/ca.crt"}}]
YAML
  chmod 600 "$3"
}

# Offer the API server on a free port of 127.0.0.1. A Unix socket carries it to the control plane's host.
forward_api() {
  detach "$state/forward.pid" "$state/forward.log" \
    socat TCP4-LISTEN:0,bind=127.0.0.1,fork,nodelay,backlog=256 "UNIX:$state/api.sock"
  await "a port for the API server" api_port
}

api_port() { ss -Hltnp src 127.0.0.1 | grep "pid=$(recorded_pid "$state/forward.pid")," | grep -o '127\.0\.0\.1:[0-9]*'; }

make_credentials() {
  local user
  make_certificates
  make_user admin "https://$(api_port)" "$KUBECONFIG"
  for user in kubelet kube-proxy kube-controller-manager kube-scheduler; do
    make_user "$user" "$(api_url)" "$pki/$user.kubeconfig"
  done
}

# api_get PATH: a probe far cheaper than kubectl, which would take the CPU from what it waits for.
api_get() {
  curl --fail --silent --noproxy '*' --max-time 5 --cacert "$pki/ca.crt" --cert "$pki/api.crt" --key "$pki/api.key" \
    "$(grep -o 'https://[^"]*' "$KUBECONFIG")$1"
}

api_ready() { api_get /readyz; }

# etcd, and the socket that carries the API server's port out of its host.
start_etcd() {
  service "$control" etcd etcd --data-dir=/var/lib/etcd --quota-backend-bytes=8000000000 \
    --listen-client-urls=http://127.0.0.1:2379 --advertise-client-urls=http://127.0.0.1:2379 \
    --listen-peer-urls=http://127.0.0.1:2380
  service "$control" api-socket socat "UNIX-LISTEN:$state/api.sock,fork,unlink-early,backlog=256" TCP:127.0.0.1:6443,nodelay
}

start_api_server() {
  cat >"$state/audit-policy.yaml" <<YAML
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules: [{level: Metadata, verbs: [create, update, patch, delete, deletecollection]}]
YAML
  start_etcd
  service "$control" kube-apiserver kube-apiserver --etcd-servers=http://127.0.0.1:2379 \
    --advertise-address="$(api_address)" --service-cluster-ip-range="$service_cidr" --allow-privileged \
    --authorization-mode=RBAC --token-auth-file="$pki/tokens.csv" --client-ca-file="$pki/ca.crt" \
    --tls-cert-file="$pki/api.crt" --tls-private-key-file="$pki/api.key" \
    --kubelet-client-certificate="$pki/api.crt" --kubelet-client-key="$pki/api.key" \
    --kubelet-preferred-address-types=InternalIP --service-account-issuer=https://kubernetes.default.svc \
    --service-account-key-file="$pki/sa.key" --service-account-signing-key-file="$pki/sa.key" \
    --audit-policy-file="$state/audit-policy.yaml" --audit-log-path="$state/audit.log" --audit-log-maxsize=100000
}

start_controllers() {
  local common=(--leader-elect=false --secure-port=0) allocation=() grace=20s
  [[ $kernel != debian ]] || grace=90s
  [[ -z $pod_cidr ]] || allocation=(--allocate-node-cidrs --cluster-cidr="$pod_cidr")
  await "the API server" api_ready
  # The nodes wait for this, since their probes would take the CPU from the API server.
  touch "$state/api-started"
  service "$control" kube-controller-manager kube-controller-manager "${common[@]}" "${allocation[@]}" \
    --kubeconfig="$pki/kube-controller-manager.kubeconfig" --controllers="$controllers" \
    --root-ca-file="$pki/ca.crt" --service-account-private-key-file="$pki/sa.key" \
    --service-cluster-ip-range="$service_cidr" --node-monitor-grace-period=$grace --node-monitor-period=2s \
    --kube-api-qps=200 --kube-api-burst=400
  service "$control" kube-scheduler kube-scheduler "${common[@]}" --kubeconfig="$pki/kube-scheduler.kubeconfig"
  await "the controller manager" api_get /api/v1/namespaces/default/serviceaccounts/default
}

containerd_config() {
  cat <<TOML
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "local/pause:latest"
restrict_oom_score_adj = true
disable_hugetlb_controller = true
disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/opt/cni/bin"
conf_dir = "/etc/cni/net.d"
TOML
}

start_containerd() {
  local dir=$state/node$1 archive
  [[ -e $dir/disk/etc/containerd/config.toml ]] || containerd_config | on "$1" install -D -m 644 /dev/stdin /etc/containerd/config.toml
  [[ -z $store || -d $dir/disk/var/lib/containerd ]] || is_emulated "$1" || copy_store "$dir/disk/var/lib/containerd"
  service "$1" containerd containerd --config=/etc/containerd/config.toml
  await "containerd on node$1" on "$1" test -S /run/containerd/containerd.sock
  touch "$dir/worker"
  for archive in "$state"/images/*.tar; do
    [[ ! -e $archive ]] || import_archive "$1" "$archive"
  done
}

kubelet_config() {
  cat <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: [none]
failCgroupV1: false
failSwapOn: false
featureGates: {KubeletInUserNamespace: true}
evictionHard: {nodefs.available: 0%, imagefs.available: 0%, nodefs.inodesFree: 0%}
imageGCHighThresholdPercent: 100
oomScoreAdj: 0
nodeLeaseDurationSeconds: 20
nodeStatusUpdateFrequency: 3s
nodeStatusReportFrequency: 5m
clusterDNS: ["$(service_address 10)"]
clusterDomain: cluster.local
resolvConf: ""
YAML
}

# start_worker N [TAINTS]
start_worker() {
  local dir=$state/node$1
  start_containerd "$1"
  { kubelet_config && echo "authentication: {x509: {clientCAFile: \"$pki/ca.crt\"}}"; } >"$dir/kubelet.yaml"
  await "the API server" test -e "$state/api-started"
  await "the API server" api_ready
  service "$1" kubelet kubelet --config="$dir/kubelet.yaml" --kubeconfig="$pki/kubelet.kubeconfig" \
    --node-ip="$(node_addresses "$1")" ${2:+--register-with-taints="$2"}
  await "node$1 to register" api_get "/api/v1/nodes/node$1"
  [[ $proxy_layout != process ]] || start_kube_proxy "$1"
  (($1 != 1)) || kube label node node1 --overwrite node-role.kubernetes.io/control-plane= >/dev/null
}
