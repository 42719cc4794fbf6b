# shellcheck shell=bash disable=SC2154
# A store is a cluster of one node that runs only containerd. Once it has its images and is halted, the nodes of other
# clusters start with a copy of containerd's directory, which costs far less than importing those images.

cmd_store() {
  check_settings 1
  require_tools
  create_state
  boot_lan
  boot_node 1
  pack_basics
  start_containerd 1
}

store_is_halted() { [[ -d $clusters/$store/node1 && ! -e $clusters/$store/node1/worker ]]; }

# copy_store DIR: containerd never changes a blob or a layer's file, so those are links. It does change its databases.
copy_store() {
  local source=$clusters/$store/node1/disk/var/lib/containerd database
  cp --archive --link "$source" "$1"
  for database in io.containerd.metadata.v1.bolt/meta.db io.containerd.snapshotter.v1.overlayfs/metadata.db; do
    cp --remove-destination "$source/$database" "$1/$database"
  done
}
