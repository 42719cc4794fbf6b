#!/bin/sh
# shellcheck disable=SC2154,SC2086
# Runs in Weave's containers, ahead of their own launch scripts. podnet's agent tells it, through a file on the host,
# when to start and in which range. So one DaemonSet serves founders and observers, and both sides of a migration.
clean() {
  rm -f /host/etc/cni/net.d/10-weave.conflist /host/opt/cni/bin/weave-* /weavedb/weave-netdata.db
  remove_links weave vethwe-bridge || return
  [ ! -e /sys/class/net/datapath ] || weaveutil delete-datapath datapath || return
  for iptables in iptables-nft iptables-legacy; do
    # The last of these drops what an encrypted mesh would have sent in the clear.
    remove_rules $iptables WEAVE '-[io] weave |Weave Net|--pol none .*--mark 0x20000/0x20000 -j DROP' || return
  done
  # Sets hold other sets, so all are emptied before any is destroyed.
  for verb in flush destroy; do
    for set in $(ipset list -name | grep -E '^weaver?-'); do ipset $verb "$set" || return; done
  done
}

if [ "$1" = clean ]; then
  clean
  exit
fi

trap 'exit 0' TERM
until read -r action range init 2>/dev/null <$orders && [ "$action" = run ]; do
  if [ "$1" = router ] && [ "${action:-}" = clean ] && [ ! -e $cleaned ] && clean; then : >$cleaned; fi
  sleep 0.2
done

# The policy controller deletes every weave-* ipset when it starts, the one that init.sh is testing with included.
if [ "$1" = policy ]; then
  until [ -e /pod/initialised ]; do sleep 0.2; done
  exec /usr/bin/launch.sh
fi
rm -f $cleaned
/home/weave/init.sh
: >/pod/initialised
# This creates Weave's ConfigMap, without which the launch script fails on a new cluster.
/home/weave/kube-utils -check-peer-new || true
export INIT_CONTAINER=true IPALLOC_RANGE="$range" IPALLOC_INIT="$init"
exec /home/weave/launch.sh
