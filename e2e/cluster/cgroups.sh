# shellcheck shell=bash disable=SC2154
# Gives each node a cgroup of its own, on cgroup v1 (hybrid included) and v2 hosts.

cgroup_v2() { [[ -f /sys/fs/cgroup/cgroup.controllers ]]; }

# delegates DIR: whether a v2 cgroup hands its children the controllers that containers need.
delegates() {
  local controller
  for controller in cpu memory pids; do grep -qw $controller "$1/cgroup.subtree_control" || return 1; done
}

# A v2 cgroup that holds processes cannot delegate, so use the caller's nearest ancestor that does.
cgroup_v2_parent() {
  local dir
  dir=/sys/fs/cgroup$(sed -n 's/^0:://p' /proc/self/cgroup)
  dir=${dir%/}
  while [[ $dir != /sys/fs/cgroup ]] && ! delegates "$dir"; do dir=${dir%/*}; done
  delegates "$dir" || echo '+cpu +memory +pids' >"$dir/cgroup.subtree_control" ||
    die "no cgroup delegates cpu, memory and pids. In a container, run it privileged and move its" \
      "processes from /sys/fs/cgroup to a child cgroup first"
  echo "$dir"
}

# cgroup_dirs NODE: the node's cgroup in each hierarchy. On v1 these are children of the caller's
# cgroups, so the caller's limits still hold.
cgroup_dirs() {
  local leaf=podnet-$name-$1 hierarchy path
  if cgroup_v2; then
    path=$(cgroup_v2_parent) && echo "$path/$leaf"
    return
  fi
  while IFS=: read -r _ hierarchy path; do
    hierarchy=${hierarchy#name=}
    path=/sys/fs/cgroup/${hierarchy:-unified}${path%/}
    [[ ! -d $path ]] || echo "$path/$leaf"
  done </proc/self/cgroup
}

# enter_cgroups LIST: create the cgroups that the file lists, and move this shell into them.
enter_cgroups() {
  local cgroup setting
  while read -r cgroup; do
    mkdir -p "$cgroup"
    if ! cgroup_v2 && [[ -f $cgroup/cpuset.mems ]]; then
      for setting in cpuset.mems cpuset.cpus; do cat "$cgroup/../$setting" >"$cgroup/$setting"; done
    fi
    echo $BASHPID >"$cgroup/cgroup.procs"
  done <"$1"
}

# Moves this shell out of the root of the v2 hierarchy, which then hands every controller to its children.
delegate_cgroups() {
  local controller available
  mkdir -p /sys/fs/cgroup/init
  echo $$ >/sys/fs/cgroup/init/cgroup.procs
  read -ra available </sys/fs/cgroup/cgroup.controllers
  for controller in "${available[@]}"; do echo "+$controller" >/sys/fs/cgroup/cgroup.subtree_control; done
}

# Mount a fresh /sys in which the node's cgroup is the root. Runs in the node's namespaces.
mount_sys() {
  local hierarchy
  if cgroup_v2; then
    mount -t sysfs sysfs /sys
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    delegate_cgroups
    return
  fi
  mount -t sysfs sysfs /sys
  mount -t tmpfs tmpfs /sys/fs/cgroup
  while IFS=: read -r _ hierarchy _; do
    [[ -n $hierarchy ]] || continue
    mkdir "/sys/fs/cgroup/${hierarchy#name=}"
    mount -t cgroup -o "${hierarchy/name=/none,name=}" cgroup "/sys/fs/cgroup/${hierarchy#name=}"
  done </proc/self/cgroup
}

# remove_cgroups LIST: fails while a process is still leaving one of them.
remove_cgroups() {
  local cgroup
  [[ -f $1 ]] || return 0
  while read -r cgroup; do
    [[ ! -d $cgroup ]] || find "$cgroup" -depth -type d -exec rmdir {} + || return
  done <"$1"
}
