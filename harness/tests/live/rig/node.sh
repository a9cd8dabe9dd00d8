#!/usr/bin/env bash
# All that the rig's node image adds to Debian and Kubernetes. It acts by the name that it is called by.
#
#   entrypoint  starts a kind node, or stands in for k3s or for k3d's helper
#   kubeadm     readies the node, then runs the real kubeadm
#   systemctl   starts the two services that kind and kubeadm ask for
#   crictl      pulls with containerd's own client
set -euo pipefail

prepare() {
  mount --make-rshared /
  # The kubelet would write these for the whole machine.
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    local path=${setting%=*}
    echo "${setting#*=}" >"/run/${path##*/}"
    mount --bind "/run/${path##*/}" "/proc/sys/$path"
  done
  restart containerd
}

restart() {
  stop "$1"
  local command=(containerd)
  if [ "$1" = kubelet ]; then
    # shellcheck source=/dev/null
    source /var/lib/kubelet/kubeadm-flags.env
    read -r -a command <<<"kubelet $KUBELET_KUBEADM_ARGS"
    command+=(
      --config=/var/lib/kubelet/config.yaml --kubeconfig=/etc/kubernetes/kubelet.conf
      --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf
      --cgroup-driver=cgroupfs --cgroups-per-qos=false --cgroup-root=/ --enforce-node-allocatable=
      --oom-score-adj=0 --feature-gates=KubeletInUserNamespace=true --fail-swap-on=false
      --image-gc-high-threshold=100 '--eviction-hard=nodefs.available<0%'
    )
  fi
  setsid "${command[@]}" >>"/var/log/$1.log" 2>&1 </dev/null &
  echo $! >"/run/$1.pid"
}

stop() {
  local pid
  if pid=$(cat "/run/$1.pid" 2>/dev/null) && kill "$pid" 2>/dev/null; then
    timeout 60 tail --pid="$pid" --sleep-interval=0.05 --follow /dev/null
  fi
}

# The node at A.B.C.N has the pods 10.244.N.0/24. One rule, in place of kube-proxy, serves the API's Service.
connect_pods() {
  local api=$1 address number
  address=$(ipv4_of "$HOSTNAME")
  for number in {2..9}; do
    if [ "$number" != "${address##*.}" ]; then ip route add "10.244.$number.0/24" via "${address%.*}.$number"; fi
  done
  for chain in PREROUTING OUTPUT; do
    iptables -t nat -A "$chain" -d 10.96.0.1 -p tcp --dport 443 -j DNAT --to-destination "$api:6443"
  done
  mkdir -p /etc/cni/net.d
  cat >/etc/cni/net.d/10-rig.conflist <<END
{"cniVersion": "0.4.0", "name": "rig", "plugins": [{"type": "ptp", "ipam":
  {"type": "host-local", "subnet": "10.244.${address##*.}.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}
END
}

ipv4_of() {
  getent ahostsv4 "$1" | awk 'NR == 1 { print $1 }'
}

run_kubeadm() {
  case $1 in
    init)
      connect_pods "$(ipv4_of "$HOSTNAME")"
      ctr --connect-timeout 60s images import /kind/control-plane.tar
      # kubeadm picks etcd's flags by the image's tag, and Debian's etcd is 3.5.
      sed -i '/^kind: ClusterConfiguration/a etcd: {local: {imageTag: 3.5.16-0}}' /kind/kubeadm.conf
      set -- "$@" --skip-phases=preflight,addon/coredns,addon/kube-proxy
      ;;
    join)
      connect_pods "$(ipv4_of "$(sed -n 's/.*apiServerEndpoint: \(.*\):6443/\1/p' /kind/kubeadm.conf)")"
      ;;
  esac
  ctr --connect-timeout 60s images import /kind/pause.tar
  exec /usr/bin/kubeadm "$@"
}

# Boots upstream Kubernetes with the flags that k3s would pass on, and says what k3d waits to hear.
stand_in_for_k3s() {
  local argument flag api_flags=() kubelet_flags=()
  echo "k3s $*"
  for argument in "$@"; do
    flag=${argument#*=}
    case $argument in
      --kube-apiserver-arg=*) api_flags+=("{name: ${flag%%=*}, value: '${flag#*=}'},") ;;
      --kubelet-arg=*) kubelet_flags+=("{name: ${flag%%=*}, value: '${flag#*=}'},") ;;
    esac
  done
  cat >/kind/kubeadm.conf <<END
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
nodeRegistration: {taints: [], kubeletExtraArgs: [${kubelet_flags[*]}]}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: $(cat /kind/version)
clusterName: default
apiServer:
  certSANs: [127.0.0.1]
  extraArgs: [${api_flags[*]}]
  # In k3s the API server sees the node's own files.
  extraVolumes:
    - {name: policy, hostPath: /etc/pvcheck, mountPath: /etc/pvcheck}
    - {name: logs, hostPath: /var/log, mountPath: /var/log}
END
  kubeadm init --config=/kind/kubeadm.conf --skip-token-print
  mkdir -p /output
  sed 's/kubernetes-admin\(@default\)\?/default/' /etc/kubernetes/admin.conf >/output/kubeconfig.yaml
  echo 'k3s is up and running'
}

case "${0##*/} ${1-}" in
  'entrypoint ')
    prepare
    echo 'detected cgroup v1'
    exec tini -- sleep infinity
    ;;
  'entrypoint server')
    prepare
    stand_in_for_k3s "$@"
    exec sleep infinity
    ;;
  'entrypoint noop') exec sleep infinity ;;
  'kubeadm '*) run_kubeadm "$@" ;;
  'crictl pull') exec ctr images pull --hosts-dir /etc/containerd/certs.d "$2" >/dev/null ;;
  'systemctl start' | 'systemctl restart') restart "$2" ;;
  'systemctl stop') stop "$2" ;;
  'systemctl '* | 'crictl '*) ;;
  *)
    echo "the rig's node cannot do: $0 $*" >&2
    exit 1
    ;;
esac
