# shellcheck shell=bash disable=SC2154
# Starting and stopping a cluster, and taking it down when its owner dies.

# lock --shared|--exclusive: `down` waits for whatever is still starting processes.
lock() {
  exec 9<"$state"
  flock "$1" --timeout 150 9 || die "timed out waiting for another command on cluster $name"
}

check_settings() {
  local range='([0-9.]+|[0-9a-f:]+::)/[0-9]+'
  [[ $1 == 0 ]] || require_node_number "$1"
  [[ $service_cidr =~ ^$range(,$range)?$ ]] || die "PODNET_SERVICE_CIDR must be one range, or one per family with a comma"
  [[ $proxy_mode =~ ^(iptables|nftables|ipvs)$ ]] || die "PODNET_PROXY_MODE must be iptables, nftables or ipvs"
  [[ $proxy_layout =~ ^(process|daemonset)$ ]] || die "PODNET_PROXY_LAYOUT must be process or daemonset"
  [[ $installer =~ ^(none|kubeadm)$ ]] || die "PODNET_INSTALLER must be none or kubeadm"
  [[ $installer$1 != kubeadm0 ]] || die "kubeadm's control plane runs on a node: ask for at least one"
  [[ $kernel =~ ^(host|debian)$ ]] || die "PODNET_KERNEL must be host or debian"
  [[ $installer$kernel != kubeadmdebian ]] || die "kubeadm's control plane is too slow on an emulated node"
  [[ $hosts =~ ^(hardened|blank)$ ]] || die "PODNET_HOSTS must be hardened or blank"
  [[ -z $store ]] || store_is_halted || die "PODNET_STORE must name a store whose node is halted"
  [[ -z ${PODNET_OWNER:-} ]] || identity "$PODNET_OWNER" >/dev/null || die "PODNET_OWNER is not a running process"
  ((EUID == 0)) || die "the local cluster needs root, to create namespaces and cgroups"
}

# up_as_processes NODES: each component is a process of its node.
up_as_processes() {
  local n jobs=()
  make_credentials
  start_api_server
  [[ $proxy_layout != daemonset ]] || pack_kube_proxy
  for ((n = 1; n <= $1; n++)); do
    {
      ((n == control)) || boot_node $n
      start_worker $n
    } &
    jobs+=($!)
  done
  start_controllers
  [[ $proxy_layout != daemonset ]] || deploy_kube_proxy
  wait_all "${jobs[@]}"
}

up_with_kubeadm() {
  local n jobs=()
  pack_components
  kubeadm_control_plane
  for ((n = 2; n <= $1; n++)); do
    { boot_node $n && kubeadm_worker $n; } &
    jobs+=($!)
  done
  wait_all "${jobs[@]}"
}

# Makes the state's directory, and holds its lock.
create_state() {
  (umask 077 && mkdir -p "$clusters")
  cmd_sweep || true
  mkdir "$state" 2>/dev/null || die "cluster $name exists; run '$0 down' first"
  lock --shared
  mkdir "$state/images"
  save_settings
  if [[ -n ${PODNET_OWNER:-} ]]; then
    identity "$PODNET_OWNER" >"$state/owner.new" || true
    mv "$state/owner.new" "$state/owner"
    detach "$state/watchdog.pid" "$state/watchdog.log" "$self" watchdog
  fi
}

cmd_up() {
  local nodes=${1:-3}
  check_settings "$nodes"
  require_tools
  create_state
  forward_api
  [[ $kernel != debian ]] || make_ssh_key
  boot_lan
  boot_node "$control"
  [[ -n $store ]] || pack_basics
  if [[ $installer == kubeadm ]]; then up_with_kubeadm "$nodes"; else up_as_processes "$nodes"; fi
  echo "cluster $name is up; to use it: eval \"\$(PODNET_CLUSTER=$name $0 env)\""
}

cmd_join() {
  require_node_number "$1"
  lock --shared
  if ! running "$1"; then
    cmd_halt "$1"
    boot_node "$1"
    if [[ $installer$1 == "none$control" ]]; then
      start_api_server
      start_controllers
    fi
  fi
  [[ ! -e $state/node$1/worker ]] || die "node$1 is already running"
  case $installer$1 in
    kubeadm1) kubeadm_control_plane ;;
    kubeadm*) kubeadm_worker "$@" ;;
    *) start_worker "$@" ;;
  esac
}

cmd_env() { echo "export PODNET_CLUSTER=$name KUBECONFIG=${KUBECONFIG@Q} PATH=${tools@Q}/bin:\"\$PATH\""; }

cmd_down() {
  local dir pid jobs=()
  [[ -d $state ]] || return 0
  lock --exclusive
  [[ $state -ef /dev/fd/9 ]] || return 0 # another `down` came first
  for dir in "$state"/node*/ "$state/lan/"; do
    [[ -d $dir ]] || continue
    dir=$(basename "$dir")
    power_off "${dir#node}" &
    jobs+=($!)
  done
  if pid=$(recorded_pid "$state/forward.pid"); then kill -KILL -- "-$pid" || true; fi
  wait_all "${jobs[@]}"
  if pid=$(recorded_pid "$state/watchdog.pid") && ((pid != $$)); then kill -KILL -- "-$pid" || true; fi
  rm -rf --one-file-system "$state"
}

cmd_watchdog() {
  while alive "$state/owner"; do sleep 1; done
  cmd_down
}

cmd_sweep() {
  local owner status=0
  for owner in "$clusters"/*/owner; do
    if [[ -e $owner ]] && dead "$owner"; then
      PODNET_CLUSTER=$(basename "${owner%/owner}") "$self" down || status=1
    fi
  done
  return $status
}
