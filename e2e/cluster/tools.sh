# shellcheck shell=bash disable=SC2154
# Finds or installs the programs that the cluster, the image and the tests need.

kubernetes_servers=(kube-apiserver kube-controller-manager kube-scheduler kubelet kube-proxy kubeadm)
coredns_download=1.12.1
helm_minimum=4.1.1
helm_download=4.1.1

# Each command or file pattern, with the Debian package that has it.
system_needs=(
  containerd=containerd ctr=containerd runc=runc etcd=etcd-server etcdctl=etcd-client busybox=busybox-static
  ip=iproute2 ss=iproute2 iptables=iptables ipset=ipset nft=nftables conntrack=conntrack dnsmasq=dnsmasq-base
  socat=socat openssl=openssl curl=curl pgrep=procps sysctl=procps unshare=util-linux flock=util-linux
  iperf3=iperf3 patchelf=patchelf git=git jq=jq promtool=prometheus /usr/sbin/nginx=nginx redis-server=redis-server
  shellcheck=shellcheck lua5.1=lua5.1 /usr/lib/cni/ptp=containernetworking-plugins /etc/protocols=netbase
  '/usr/lib/postgresql/*/bin/postgres=postgresql'
)
if [[ $kernel == debian ]]; then
  system_needs+=(qemu-system-x86_64=qemu-system-x86 dropbear=dropbear-bin ssh=openssh-client depmod=kmod mkfs.ext4=e2fsprogs)
fi

missing_packages() {
  local need
  for need in "${system_needs[@]}"; do
    if [[ $need == /* ]]; then compgen -G "${need%=*}"; else type -P "${need%=*}"; fi >/dev/null || echo "${need#*=}"
  done | sort -u
}

missing_programs() {
  local program
  for program in "${kubernetes_servers[@]}" kubectl helm coredns; do
    [[ -x $tools/bin/$program ]] || echo "$program"
  done
}

install_packages() {
  local packages sudo=()
  mapfile -t packages < <(missing_packages)
  ((${#packages[@]})) || return 0
  type -P apt-get >/dev/null || die "there is no apt-get; install your system's equivalents of: ${packages[*]}"
  ((EUID == 0)) || sudo=(sudo)
  echo "cluster: installing ${packages[*]}" >&2
  if ! "${sudo[@]}" timeout 300 apt-get update -qq || ! "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
    timeout 900 apt-get -o DPkg::Lock::Timeout=120 install -y -qq --no-install-recommends "${packages[@]}"; then
    die "could not install Debian packages; as root, run: apt-get install ${packages[*]}"
  fi
}

# version_of COMMAND...: the first x.y.z that the command prints.
version_of() { timeout 20 "$@" 2>/dev/null | grep -oE '[0-9]+\.[0-9]+\.[0-9]+' | sed -n 1p; }

# suitable PROGRAM FILE
suitable() {
  local version minor wanted
  case $1 in
    helm)
      version=$(version_of "$2" version --short) && printf '%s\n' "$helm_minimum" "$version" | sort -C -V
      ;;
    kubectl)
      # The Google Cloud SDK's kubectl is a dispatcher that picks another binary on each run.
      [[ $(readlink -f "$2") != */google-cloud-sdk/* ]] || return 1
      version=$(version_of "$2" version --client) || return 1
      IFS=. read -r _ minor _ <<<"$version"
      IFS=. read -r _ wanted _ <<<"$k8s_version"
      ((minor >= wanted - 1 && minor <= wanted + 1))
      ;;
    kubeadm) [[ $(version_of "$2" version --output short) == "$k8s_version" ]] ;;
    coredns) [[ -n $(version_of "$2" -version) ]] ;;
    *) [[ $(version_of "$2" --version) == "$k8s_version" ]] ;;
  esac
}

# link_from SEARCH_PATH: link each missing program to its first suitable copy.
link_from() {
  local program file
  for program in $(missing_programs); do
    while read -r file; do
      if suitable "$program" "$file" </dev/null; then
        ln -sf "$(readlink -f "$file")" "$tools/bin/$program"
        break
      fi
    done < <(PATH=$1 type -aP "$program")
  done
}

install_from_conda() {
  local conda program specs
  conda=$(type -P micromamba || type -P mamba || type -P conda) || return 0
  mapfile -t specs < <(for program in $(missing_programs); do
    case $program in
      helm) echo "kubernetes-helm>=$helm_minimum" ;;
      coredns) echo coredns ;;
      kubectl) echo "kubernetes-client=$k8s_version" ;;
      *) echo "kubernetes-server=$k8s_version" ;;
    esac
  done | sort -u)
  ((${#specs[@]})) || return 0
  echo "cluster: installing ${specs[*]} from conda-forge" >&2
  local verb=create
  [[ ! -d $tools/conda/conda-meta ]] || verb=install
  timeout 900 "$conda" "$verb" -y -q -p "$tools/conda" --override-channels -c conda-forge "${specs[@]}" >&2 ||
    echo "cluster: conda-forge did not provide them; trying the official releases" >&2
  link_from "$tools/conda/bin"
}

# download URL CHECKSUM_URL FILE: FILE exists afterwards only if it matches the published SHA-256.
download() {
  local curl=(curl --fail --silent --show-error --location --connect-timeout 20 --max-time 600) expected actual
  echo "cluster: downloading $1" >&2
  expected=$("${curl[@]}" "$2") && "${curl[@]}" --output "$3.partial" "$1" || return 1
  actual=$(sha256sum <"$3.partial")
  if [[ ${actual:0:64} != "${expected:0:64}" ]]; then
    echo "cluster: $1 does not match the checksum in $2" >&2
    rm "$3.partial"
    return 1
  fi
  mv "$3.partial" "$3"
}

install_from_releases() {
  local program url dir=$tools/releases
  mkdir -p "$dir"
  for program in $(missing_programs); do
    if [[ $program == helm ]]; then
      url=${PODNET_HELM_MIRROR:-https://get.helm.sh}/helm-v$helm_download-linux-$(architecture).tar.gz
      download "$url" "$url.sha256sum" "$dir/helm.tar.gz" || continue
      tar -C "$dir" -xzf "$dir/helm.tar.gz" --strip-components=1 "linux-$(architecture)/helm"
      rm "$dir/helm.tar.gz"
    elif [[ $program == coredns ]]; then
      url=https://github.com/coredns/coredns/releases/download/v$coredns_download/coredns_${coredns_download}_linux_$(architecture).tgz
      download "$url" "$url.sha256" "$dir/coredns.tgz" || continue
      tar -C "$dir" -xzf "$dir/coredns.tgz" coredns
      rm "$dir/coredns.tgz"
    else
      url=${PODNET_K8S_MIRROR:-https://dl.k8s.io/release}/v$k8s_version/bin/linux/$(architecture)/$program
      download "$url" "$url.sha256" "$dir/$program" || continue
    fi
    chmod 755 "$dir/$program"
  done
  link_from "$dir"
}

cmd_tools() {
  local missing
  [[ $(uname -s) == Linux ]] || die "the local cluster needs Linux; use a Linux virtual machine"
  [[ $k8s_version =~ ^1\.[0-9]+\.[0-9]+$ ]] || die "PODNET_K8S_VERSION must look like 1.34.3"
  install_packages
  [[ $kernel != debian ]] || install_kernel
  mkdir -p "$tools/bin"
  ln -sf "$(type -P lua5.1)" "$tools/bin/lua"
  link_from "$user_path"
  install_from_conda
  install_from_releases
  missing=$(missing_programs | xargs)
  [[ -z $missing ]] || die "could not get: $missing. Put them on PATH (Kubernetes $k8s_version from" \
    "https://kubernetes.io/releases/download/, Helm $helm_minimum or later from https://helm.sh, CoreDNS from" \
    "https://coredns.io) and run this again"
}

cmd_path() { echo "$tools/bin"; }

require_tools() {
  local missing
  missing=$({ missing_packages; missing_programs; } | xargs)
  [[ -z $missing ]] || die "missing $missing; run '$0 tools'"
  [[ $kernel != debian || -e $kernel_dir/initrd ]] || die "missing Debian's kernel; run 'PODNET_KERNEL=debian $0 tools'"
}
