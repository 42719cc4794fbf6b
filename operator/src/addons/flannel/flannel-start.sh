#!/bin/sh
# shellcheck disable=SC2154
# Runs flanneld in the ranges that podnet's agent names, and again when they change. So one DaemonSet serves both
# sides of a migration, and a wider range restarts no pod.
clean() {
  read -r _ ranges 2>/dev/null <"$orders" || ranges=
  rm -rf /etc/cni/net.d/10-flannel.conflist /opt/cni/bin/flannel /run/flannel/subnet.env \
    /var/lib/cni/flannel /var/lib/cni/networks/cbr0
  remove_links cni0 flannel.1 flannel-v6.1 || return
  # host-gw's routes are on the node's own link, and outlive Flannel's devices.
  for range in $(echo "$ranges" | tr , ' '); do
    case $range in *:*) ip -6 route flush root "$range" ;; *) ip route flush root "$range" ;; esac
  done
  for iptables in iptables-nft iptables-legacy ip6tables-nft ip6tables-legacy; do
    remove_rules $iptables FLANNEL '-j FLANNEL' || return
  done
  nft delete table ip flannel-ipv4 2>/dev/null || true
  nft delete table ip6 flannel-ipv6 2>/dev/null || true
}

configure() { # RANGES
  v4='"EnableIPv4": false' v6='"EnableIPv6": false'
  for range in $(echo "$1" | tr , ' '); do
    case $range in *:*) v6="\"EnableIPv6\": true, \"IPv6Network\": \"$range\"" ;; *) v4="\"Network\": \"$range\"" ;; esac
  done
  printf '{%s, %s, %s\n' "$v4" "$v6" "${NET_CONF#\{}" >/pod/net-conf.json
  cp /pod/flannel /opt/cni/bin/.flannel && mv /opt/cni/bin/.flannel /opt/cni/bin/flannel
  config=/etc/cni/net.d/10-flannel.conflist
  [ -e $config ] || { printf '%s\n' "$CNI_CONF" >$config.new && mv $config.new $config; }
}

if [ "$1" = clean ]; then
  clean
  exit
fi
shift

trap 'exit 0' TERM
while :; do
  given=$(cat "$orders" 2>/dev/null || true)
  case $given in
    run*)
      rm -f "$cleaned"
      configure "${given#run }"
      /opt/bin/flanneld --net-config-path=/pod/net-conf.json "$@" &
      while [ "$(cat "$orders")" = "$given" ]; do
        kill -0 $! 2>/dev/null || exit 1
        sleep 0.5
      done
      kill $! || true
      wait $! || true
      ;;
    clean*) if [ ! -e "$cleaned" ] && clean; then : >"$cleaned"; fi ;;
  esac
  sleep 0.2
done
