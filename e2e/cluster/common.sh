# shellcheck shell=bash disable=SC2034
# Settings, addresses, waiting, and records of the processes that the cluster started.

die() { echo "cluster: $*" >&2; exit 1; }

name=${PODNET_CLUSTER:-dev}
[[ $name =~ ^[a-z0-9][a-z0-9-]{0,49}$ ]] || die "PODNET_CLUSTER must be 1 to 50 lower-case letters, digits and dashes"
clusters=${PODNET_STATE:-/tmp/podnet-clusters}
state=$clusters/$name

k8s_version=${PODNET_K8S_VERSION:-1.34.3}
tools=${PODNET_TOOLS:-${XDG_CACHE_HOME:-${HOME:-/root}/.cache}/podnet}/$k8s_version
pod_cidr=${PODNET_POD_CIDR-10.244.0.0/16}
service_cidr=${PODNET_SERVICE_CIDR:-10.96.0.0/16}
controllers=${PODNET_CONTROLLERS:-*}
proxy_mode=${PODNET_PROXY_MODE:-iptables}
proxy_cidr=${PODNET_PROXY_CIDR:-}
proxy_layout=${PODNET_PROXY_LAYOUT:-process}
installer=${PODNET_INSTALLER:-none}
hosts=${PODNET_HOSTS:-hardened}
kernel=${PODNET_KERNEL:-host}
store=${PODNET_STORE:-}
go_settings=${PODNET_GO_SETTINGS:-}

# A running cluster keeps the settings that it started with.
save_settings() {
  declare -p tools pod_cidr service_cidr controllers proxy_mode proxy_cidr proxy_layout installer hosts kernel \
    store go_settings >"$state/settings"
}
if [[ ! ${1:-} =~ ^(tools|path)$ ]]; then
  # Root runs what the state holds, so it must not be a directory that someone else made.
  [[ ! -e $clusters || -O $clusters ]] || die "$clusters belongs to another user; run as root, or set PODNET_STATE"
  # shellcheck source=/dev/null
  [[ ${1:-} == up || ! -f $state/settings ]] || source "$state/settings"
fi

# The host that runs the control plane. Emulated, that would be too slow.
control=1
[[ $kernel != debian ]] || control=0

user_path=$PATH:/usr/sbin:/sbin
export PATH=$tools/bin:$user_path KUBECONFIG=$state/kubeconfig KUBECACHEDIR=$state/kube-cache

require_cluster() { [[ -f $state/settings ]] || die "cluster $name is not up; run '$0 up'"; }

require_node_number() {
  [[ $1 != "$control" ]] || return 0
  if [[ ! $1 =~ ^[1-9][0-9]?$ ]] || (($1 > 89)); then die "'$1' is not a node number from 1 to 89"; fi
}

# node_addresses N: nodeN's addresses in the Service ranges' families and order, comma-separated.
node_addresses() {
  local range list=
  for range in ${service_cidr//,/ }; do
    if [[ $range == *:* ]]; then list+=,fd30::$((10 + $1)); else list+=,172.30.0.$((10 + $1)); fi
  done
  echo "${list#,}"
}

api_address() { node_addresses "$control" | cut -d, -f1; }

api_url() {
  if [[ ${service_cidr%%,*} == *:* ]]; then echo "https://[$(api_address)]:6443"; else echo "https://$(api_address):6443"; fi
}

# service_address N: the Nth address (1 to 15) of the first Service range.
service_address() {
  local base=${service_cidr%%/*}
  if [[ $base == *:* ]]; then printf '%s%x\n' "$base" "$1"; else echo "${base%.*}.$((${base##*.} + $1))"; fi
}

kube() { kubectl --request-timeout=20s "$@"; }

# await WHAT COMMAND...: wait for the command to succeed, for up to two minutes, or six with emulated nodes.
await() {
  local what=$1 deadline=$((SECONDS + 120))
  [[ $kernel != debian ]] || deadline=$((SECONDS + 360))
  shift
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || die "timed out waiting for $what; logs are under $state"
    sleep 0.2
  done
}

# wait_all PID...: wait for background jobs, and fail if any did.
wait_all() {
  local job status=0
  for job; do wait "$job" || status=1; done
  return $status
}

# identity PID: print a live process's id and start time, a pair that is never reused.
identity() {
  local stat fields
  { read -r stat <"/proc/$1/stat"; } 2>/dev/null || return 1
  read -ra fields <<<"${stat##*) }"
  [[ ${fields[0]} != Z ]] && echo "$1 ${fields[19]}"
}

# recorded_pid FILE: print the id of the process whose identity FILE holds, if it still lives.
recorded_pid() {
  local record
  { read -r record <"$1"; } 2>/dev/null || return 1
  [[ $(identity "${record% *}") == "$record" ]] && echo "${record% *}"
}

alive() { recorded_pid "$1" >/dev/null; }
dead() { ! alive "$1"; }

# detach RECORD LOG COMMAND...: run a command in a session of its own, without the caller's lock.
detach() {
  local record=$1 log=$2
  shift 2
  (
    pid=$BASHPID
    identity "$pid" >"$record"
    cd / && exec setsid "$@"
  ) </dev/null >>"$log" 2>&1 9<&- &
  disown
  await "$1 to start" test -s "$record"
}
