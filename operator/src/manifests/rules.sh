#!/bin/sh
set -eu

# remove_rules IPTABLES PREFIX PATTERN: deletes the chains whose names start with PREFIX, every rule that leads to one,
# and the rules of built-in chains that match PATTERN. Every other rule stays, so this cannot race with kube-proxy.
remove_rules() {
  for table in filter nat mangle raw; do
    rules=$("$1-save" 2>/dev/null | sed -n "/^\*$table\$/,/^COMMIT/p")
    case $rules in *":$2"*) ;; *) continue ;; esac
    {
      echo "*$table"
      printf '%s\n' "$rules" | grep -v "^-A $2" |
        grep -E "^-A .* -[jg] $2|^-A (PREROUTING|INPUT|FORWARD|OUTPUT|POSTROUTING) .*($3)" | sed 's/^-A/-D/'
      printf '%s\n' "$rules" | sed -n "s/^:\($2[^ ]*\) .*/-F \1/p"
      printf '%s\n' "$rules" | sed -n "s/^:\($2[^ ]*\) .*/-X \1/p"
      echo COMMIT
    } | "$1-restore" --noflush --wait 10 || return
  done
}

remove_links() {
  for link; do
    [ ! -e "/sys/class/net/$link" ] || ip link del "$link" || return
  done
}

# podnet's agent writes the orders, and reads whether the host has been cleaned.
orders=/podnet/orders
# shellcheck disable=SC2034
cleaned=${orders%/*}/cleaned
