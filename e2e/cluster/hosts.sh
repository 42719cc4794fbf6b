# shellcheck shell=bash disable=SC2154
# The LAN and the nodes as machines: power, cabling, and the services that they run.
#
# A host is a process 1 with namespaces of its own. None has a name in /run/netns, so killing that
# process frees all that the host had, and nothing is ever added to this machine's network.

# host_dir N|lan
host_dir() { if [[ $1 == lan ]]; then echo "$state/lan"; else echo "$state/node$1"; fi; }

running() { alive "$(host_dir "$1")/init.pid"; }

# host_pid N|lan: the id of the host's process 1, as seen from outside.
host_pid() { recorded_pid "$(host_dir "$1")/init.pid" || die "host $1 of cluster $name is not running"; }

# cmd_exec N|lan COMMAND...: replaces this shell, so that the caller's signals reach nsenter.
cmd_exec() {
  local init
  if is_emulated "$1"; then exec_emulated "$@"; fi
  init=$(host_pid "$1") || exit
  exec nsenter --target "$init" --mount --uts --ipc --net --pid env -i PATH="/run/tools:$PATH" "${@:2}"
}

on() (cmd_exec "$@")

# power_on N|lan COMMAND...: start a host by a command whose one child is its process 1.
power_on() {
  local dir
  dir=$(host_dir "$1")
  mkdir -p "$dir"
  rm -f "$dir"/{unshare.pid,init.pid,booted}
  detach "$dir/unshare.pid" "$dir/init.log" env -i PATH="$user_path" PODNET_CLUSTER="$name" PODNET_STATE="$clusters" "${@:2}"
  await "host $1 to boot" boot_ended "$dir"
  [[ -e $dir/booted ]] || die "host $1 did not boot: $(tail -n 5 "$dir/init.log")"
  identity "$(pgrep -P "$(recorded_pid "$dir/unshare.pid")")" >"$dir/init.pid"
}

boot_namespaces() { power_on "$1" unshare --net --mount --uts --ipc --pid --fork --kill-child --mount-proc "$self" init "$1"; }

boot_ended() { [[ -e $1/booted ]] || dead "$1/unshare.pid"; }

power_off() {
  local dir pid
  dir=$(host_dir "$1")
  # unshare exits once process 1 has, and that waits for every other process of the host.
  if pid=$(recorded_pid "$dir/init.pid" || recorded_pid "$dir/unshare.pid"); then kill -KILL "$pid" || true; fi
  await "host $1 to halt" dead "$dir/unshare.pid"
  await "the cgroups of host $1 to empty" remove_cgroups "$dir/cgroups"
  rm -f "$dir/worker"
}

boot_lan() {
  boot_namespaces lan
  on lan ip -batch - <<IP
link add br0 address 02:30:00:00:00:01 type bridge
address add 172.30.0.1/24 dev br0
address add fd30::1/64 dev br0 nodad
link set br0 up
IP
}

hardware_address() { echo "02:30:00:00:00:$((10 + $1))"; }

# address_commands N: the input for `ip -batch` that puts nodeN on the LAN.
address_commands() {
  cat <<IP
address add 172.30.0.$((10 + $1))/24 dev eth0
address add fd30::$((10 + $1))/64 dev eth0 nodad
link set eth0 up
route add default via 172.30.0.1
route add default via fd30::1
IP
}

boot_node() {
  local pid lan
  mkdir -p "$state/node$1"
  if is_emulated "$1"; then
    boot_emulated "$1"
    return
  fi
  cgroup_dirs "node$1" >"$state/node$1/cgroups"
  boot_namespaces "$1"
  pid=$(host_pid "$1")
  lan=$(host_pid lan)
  nsenter --target "$lan" --net ip link add "node$1" up master br0 type veth \
    peer name eth0 address "$(hardware_address "$1")" netns "$pid"
  address_commands "$1" | on "$1" ip -batch -
}

cmd_halt() {
  require_node_number "$1"
  # The cable goes first, so that peers see silence rather than closed connections.
  on lan ip link del "node$1" 2>/dev/null || true
  power_off "$1"
}

# cmd_init N|lan: process 1 of a host.
cmd_init() {
  local dir unit
  (($$ == 1)) || die "init runs only as a host's process 1"
  dir=$(host_dir "$1")
  if is_emulated "$1"; then
    prepare_guest "$1"
  elif [[ $1 != lan && -z ${PODNET_IN_CGROUP:-} ]]; then
    enter_cgroups "$dir/cgroups"
    PODNET_IN_CGROUP=1 exec unshare --cgroup "$self" init "$1"
  fi
  hostname "${dir##*/}"
  ip link set lo up
  # A new network namespace inherits this machine's IPv4 settings, forwarding included.
  sysctl -qw net.ipv4.ip_forward=0 net.ipv6.conf.all.forwarding=0
  mount -t tmpfs -o mode=755 tmpfs /run
  if [[ $1 == lan ]]; then
    sysctl -qew net.bridge.bridge-nf-call-iptables=0 net.bridge.bridge-nf-call-ip6tables=0
    mount -t sysfs sysfs /sys
  else
    is_emulated "$1" || mount_sys
    mount_disk "$dir"
    shield_kernel_settings
    harden "$1"
    mount --make-rshared /
  fi
  mkdir /run/services
  mkfifo /run/services/start
  exec 3<>/run/services/start
  if is_emulated "$1"; then serve_ssh; fi
  touch "$dir/booted"
  # Services start from here so that they live in the node's cgroups.
  while read -r -u 3 unit; do supervise "$dir" "$unit" 3<&- & done
}

mount_disk() {
  local disk=$1/disk path
  mkdir -p "$disk"/{var/lib,var/log,opt/cni/bin,etc,etc.work,cni/net.d} /run/tools
  # The tools may live under a directory that the node's disk is about to cover.
  for path in "$tools"/bin/*; do
    touch "/run/tools/${path##*/}"
    mount --bind "$path" "/run/tools/${path##*/}"
  done
  PATH=/run/tools:$PATH
  mount -t overlay overlay -o "lowerdir=/etc,upperdir=$disk/etc,workdir=$disk/etc.work" /etc
  mkdir -p /etc/cni
  mount --bind "$disk/cni" /etc/cni
  rm -f /etc/resolv.conf
  touch /etc/resolv.conf
  # Addons name a node after its machine id, and mount /lib/modules, which containerd would create on this machine.
  [[ -e $disk/machine-id ]] || openssl rand -hex 16 >"$disk/machine-id"
  cp --remove-destination "$disk/machine-id" /etc/machine-id
  if [[ ! -d /lib/modules ]]; then
    mkdir -p "$disk/lib/modules" "$disk/lib.work"
    mount -t overlay overlay -o "lowerdir=/lib/,upperdir=$disk/lib,workdir=$disk/lib.work" /lib/
  fi
  for path in /var/lib /var/log /opt; do mount --bind "$disk$path" "$path"; done
}

# harden N: nodes 1, 4, 7 and so on check sources strictly. Nodes 2, 5, 8 forward nothing by default, as under Docker.
harden() {
  local strict=0
  [[ $hosts$(($1 % 3)) != hardened1 ]] || strict=1
  sysctl -qw net.ipv4.conf.{all,default}.rp_filter=$strict
  if [[ $hosts$(($1 % 3)) == hardened2 ]]; then
    iptables --policy FORWARD DROP
    ip6tables --policy FORWARD DROP
  fi
}

# kubelet sets these machine-wide kernel settings; give it private stand-ins.
shield_kernel_settings() {
  local setting file
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=/run/${setting##*/}
    echo "${setting#*=}" >"$file"
    [[ ! -e /proc/sys/${setting%=*} ]] || mount --bind "$file" "/proc/sys/${setting%=*}"
  done
}

# supervise DIR NAME: run a service, and run it again whenever it exits unless it is stopped.
supervise() {
  local settings
  read -ra settings <<<"$go_settings"
  while :; do
    if [[ ! -e /run/services/$2.stopped ]]; then
      env "${settings[@]}" bash "$1/$2.sh" >>"$1/$2.log" 2>&1 &
      echo $! >"/run/services/$2.pid"
      wait $! || true
      rm "/run/services/$2.pid"
    fi
    sleep 0.5
  done
}

# service N NAME COMMAND...: start a supervised service on nodeN. It logs to nodeN/NAME.log.
service() {
  local n=$1 unit=$2
  shift 2
  echo "exec ${*@Q}" >"$state/node$n/$unit.sh"
  on "$n" sh -c "echo $unit >/run/services/start"
}

require_service() {
  require_node_number "$1"
  [[ $2 =~ ^[a-z-]+$ && -f $state/node$1/$2.sh ]] || die "node$1 has no service '$2'"
}

service_killed() {
  on "$1" sh -c "test ! -e /run/services/$2.pid || { kill -KILL \$(cat /run/services/$2.pid); false; }"
}

cmd_stop() {
  require_service "$@"
  on "$1" touch "/run/services/$2.stopped"
  await "$2 on node$1 to stop" service_killed "$@"
}

cmd_start() {
  require_service "$@"
  on "$1" rm -f "/run/services/$2.stopped"
  [[ $2 != kube-apiserver ]] || await "the API server" api_ready
}

cmd_restart() {
  cmd_stop "$@"
  cmd_start "$@"
}
