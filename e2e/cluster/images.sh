# shellcheck shell=bash disable=SC2154
# Packs test images and loads archives on the nodes. Archives are kept for nodes that join later.

# busybox_root ROOT: a root filesystem with busybox's commands in /bin.
busybox_root() {
  mkdir -p "$1"/{etc,tmp}
  chmod 1777 "$1/tmp"
  copy_program "$1" "$(type -P busybox)" /bin/busybox
  # Hard links, because these links would otherwise point outside the image.
  "$1/bin/busybox" --install "$1/bin"
  echo 'root:x:0:0::/:/bin/sh' >"$1/etc/passwd"
  echo 'root:x:0:' >"$1/etc/group"
  cp /etc/protocols "$1/etc/"
}

# pack_busybox TAG ENTRYPOINT_JSON [FILL ARGUMENT...]: keep an image of busybox, and of whatever
# `FILL ROOT ARGUMENT...` adds, among the cluster's archives. Sets `archive` to its path.
pack_busybox() {
  local root
  root=$(mktemp -d "$state/rootfs.XXXXXX")
  busybox_root "$root"
  (($# == 2)) || "$3" "$root" "${@:4}"
  next_archive
  pack_archive "$root" "$archive" "$1" "{\"Env\":[\"PATH=/usr/bin:/bin\"],\"Entrypoint\":$2}"
  rm -rf "$root"
}

pack_basics() {
  pack_busybox local/pause '["/bin/sleep","inf"]'
  pack_busybox local/busybox null
}

# Archives sort by age, so that a node that joins later ends up with each tag's newest image.
next_archive() { archive=$state/images/$(date +%s%N).tar; }

# add_programs ROOT PROGRAM...: each is a path, or a command on PATH.
add_programs() {
  local root=$1 program file
  shift
  for program; do
    file=$(type -P "$program") || die "$program is not an executable"
    copy_program "$root" "$file" "/usr/bin/${program##*/}"
  done
}

# add_postgres ROOT: Debian's newest PostgreSQL, without the JIT compiler, and a user for it. Its programs find their
# other files by their own paths, so they keep those.
add_postgres() {
  local root=$1 home file
  home=$(printf '%s\n' /usr/lib/postgresql/* | sort -V | tail -n 1)
  mkdir -p "$root"/usr/{bin,share/postgresql}
  for file in initdb pg_basebackup pg_isready postgres psql; do
    copy_program "$root" "$home/bin/$file" "$home/bin/$file"
    ln -s "$home/bin/$file" "$root/usr/bin/$file"
  done
  for file in dict_snowball libpqwalreceiver plpgsql; do
    copy_program "$root" "$home/lib/$file.so" "$home/lib/$file.so"
  done
  cp -r "/usr/share/postgresql/${home##*/}" "$root/usr/share/postgresql/"
  echo 'postgres:x:999:999::/tmp:/bin/sh' >>"$root/etc/passwd"
  echo 'postgres:x:999:' >>"$root/etc/group"
}

import_archive() { on "$1" timeout 300 ctr --namespace=k8s.io images import "$2" >/dev/null; }

import_everywhere() {
  local marker n jobs=()
  for marker in "$state"/node*/worker; do
    [[ -e $marker ]] || continue
    n=${marker%/worker}
    import_archive "${n##*/node}" "$1" &
    jobs+=($!)
  done
  wait_all "${jobs[@]}"
}

cmd_load() {
  local archive
  tar -tf "$1" >/dev/null || die "$1 is not an image archive"
  next_archive
  cp "$1" "$archive"
  import_everywhere "$archive" || { rm "$archive"; die "containerd refused $1"; }
}

cmd_image() {
  local archive entrypoint=null
  (($# == 1)) || entrypoint="[\"/usr/bin/${2##*/}\"]"
  pack_busybox "$1" "$entrypoint" add_programs "${@:2}"
  import_everywhere "$archive"
}

cmd_postgres() {
  local archive
  pack_busybox "$1" null add_postgres
  import_everywhere "$archive"
}
