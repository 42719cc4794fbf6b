# shellcheck shell=bash disable=SC2154
# Nodes that boot Debian's own kernel in QEMU, for what this machine's kernel may lack. No hardware support is needed.
#
# A guest sees this machine's files, read-only, and so runs the same scripts and programs as any other node. It shares
# the cluster's state, has a disk of its own, and takes commands over SSH from the LAN.

kernel_dir=${tools%/*}/kernel

# is_emulated N|lan
is_emulated() { [[ $kernel == debian && $1 != lan && $1 != "$control" ]]; }

# Unpacks the kernel without installing it, and packs what it needs to mount its root.
install_kernel() {
  local package work release module file
  [[ ! -e $kernel_dir/initrd ]] || return 0
  [[ $(architecture) == amd64 ]] || die "PODNET_KERNEL=debian needs an x86-64 machine"
  package=$(apt-cache depends linux-image-amd64 | awk '$1 == "Depends:" { print $2; exit }')
  [[ -n $package ]] || die "apt has no linux-image-amd64; PODNET_KERNEL=debian needs Debian's packages"
  echo "cluster: unpacking $package" >&2
  work=$kernel_dir/work
  rm -rf "$kernel_dir"
  mkdir -p "$work"/initrd/{bin,modules}
  (cd "$work" && timeout 600 apt-get download -qq "$package")
  dpkg-deb --extract "$work"/*.deb "$kernel_dir"
  release=${package#linux-image-}
  depmod --basedir "$kernel_dir" "$release"
  ln -s "boot/vmlinuz-$release" "$kernel_dir/vmlinuz"

  for module in virtio_pci virtio_blk virtio_net 9pnet_virtio 9p overlay crc32c_generic ext4; do
    modprobe --dirname "$kernel_dir" --set-version "$release" --show-depends "$module"
  done | awk '$1 == "insmod" && !seen[$2]++ { print $2 }' | while read -r file; do
    cp "$file" "$work/initrd/modules/"
    echo "${file##*/}" >>"$work/initrd/modules/order"
  done
  cp "$(type -P busybox)" "$work/initrd/bin/"
  first_stage >"$work/initrd/init"
  chmod 755 "$work/initrd/init"
  (cd "$work/initrd" && find . | busybox cpio -o -H newc) >"$work/packed"
  mv "$work/packed" "$kernel_dir/initrd"
  rm -rf "$work"
}

# The guest's first process. It mounts the root and the state, and hands over to the node's boot script.
first_stage() {
  cat <<'SH'
#!/bin/busybox sh
set -e
/bin/busybox --install -s /bin
for module in $(cat /modules/order); do insmod "/modules/$module" || true; done
mkdir /machine /changes /new
mount -t 9p -o ro,trans=virtio,msize=512000,cache=loose machine /machine
mount -t tmpfs tmpfs /changes
mkdir /changes/upper /changes/work
mount -t overlay -o lowerdir=/machine,upperdir=/changes/upper,workdir=/changes/work overlay /new
mount -t devtmpfs devtmpfs /new/dev
mount -t proc proc /new/proc
mkdir -p /new/dev/pts /new/dev/shm
mount -t devpts devpts /new/dev/pts
mount -t tmpfs tmpfs /new/dev/shm
ln -s /proc/self/fd /new/dev/fd
ln -s /proc/self/fd/0 /new/dev/stdin
mkdir -p "/new$state"
mount -t 9p -o trans=virtio,msize=512000 state "/new$state"
exec switch_root /new /bin/bash "$state/$node/boot.sh"
SH
}

# make_disk DIR: a file system with whatever the store holds, since unpacking images is slow in a guest.
make_disk() {
  local content=$1/content
  mkdir -p "$content/var/lib" "$1/disk/var/log"
  [[ -z $store ]] || copy_store "$content/var/lib/containerd"
  mkfs.ext4 -q -O ^has_journal -d "$content" "$1/disk.img" 8G >/dev/null
  rm -rf "$content"
}

# boot_emulated N
boot_emulated() {
  local dir=$state/node$1 command
  [[ -e $dir/disk.img ]] || make_disk "$dir"
  rm -f "$dir/ssh"
  command=(env -i PATH="$user_path" PODNET_CLUSTER="$name" PODNET_STATE="$clusters" "$self" init "$1")
  echo "exec ${command[*]@Q}" >"$dir/boot.sh"
  on lan ip tuntap add "node$1" mode tap vnet_hdr
  on lan ip link set "node$1" up master br0
  power_on "$1" nsenter --target "$(host_pid lan)" --net unshare --pid --fork --kill-child \
    qemu-system-x86_64 -accel tcg -m 2G -nodefaults -display none -no-reboot -serial stdio \
    -kernel "$kernel_dir/vmlinuz" -initrd "$kernel_dir/initrd" \
    -append "console=ttyS0 quiet panic=-1 mitigations=off init_on_alloc=0 norandmaps tsc=reliable apparmor=0 state=$state node=node$1" \
    -virtfs local,mount_tag=machine,path=/,readonly=on,security_model=none,multidevs=remap \
    -virtfs "local,mount_tag=state,path=$state,security_model=none" \
    -drive "file=$dir/disk.img,format=raw,if=virtio,cache=unsafe" -device virtio-rng-pci \
    -netdev "tap,id=lan,ifname=node$1,script=no,downscript=no" \
    -device "virtio-net-pci,netdev=lan,romfile=,mac=$(hardware_address "$1")"
  await "SSH on node$1" on "$1" true
}

# prepare_guest N: gives a guest what a node that is a set of namespaces starts with. /var/log stays readable from outside.
prepare_guest() {
  local disk=$state/node$1/disk
  mkdir -p /lib/modules /logs
  mount --bind "$kernel_dir/lib/modules" /lib/modules
  mount -t sysfs sysfs /sys
  mount -t cgroup2 cgroup2 /sys/fs/cgroup
  delegate_cgroups
  mount --bind "$disk/var/log" /logs
  mount /dev/vda "$disk"
  mkdir -p "$disk/var/log"
  mount --bind /logs "$disk/var/log"
  address_commands "$1" | ip -batch -
}

make_ssh_key() { ssh-keygen -q -t ed25519 -N '' -f "$state/ssh-key"; }

serve_ssh() {
  install -D -m 600 "$state/ssh-key.pub" ~root/.ssh/authorized_keys
  dropbearkey -t ed25519 -f /run/ssh-host-key >/dev/null 2>&1
  dropbear -s -m -r /run/ssh-host-key
}

# exec_emulated N COMMAND...: all commands share one connection, since a handshake is slow in a guest.
exec_emulated() {
  local command=(env -i -C / PATH="/run/tools:$PATH" "${@:2}")
  cmd_exec lan ssh -F none -i "$state/ssh-key" -o BatchMode=yes -o LogLevel=ERROR -o ConnectTimeout=30 \
    -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o KexAlgorithms=curve25519-sha256 \
    -o ControlMaster=auto -o ControlPersist=yes -o ControlPath="$state/node$1/ssh" \
    "root@172.30.0.$((10 + $1))" "exec ${command[*]@Q}"
}
