# shellcheck shell=bash
# Runs as root in the guest. pvcheck itself runs as an ordinary user who has sudo.

as_service() {
  systemd-run --quiet --wait --pipe --collect --uid=tester --same-dir \
    --setenv=PVCHECK_RELEASE_MIRROR=none "$@"
}

in_session() {
  # shellcheck disable=SC2016
  as_service --property=PAMName=login \
    sh -ec 'grep -q "/session-.*scope" /proc/self/cgroup; exec "$@"' sh "$@"
}

# All that a cluster could leave on the machine.
traces() {
  find /tmp /sys/fs/cgroup -name '*pvcheck*'
  for name in pvcheck kube containerd etcd ganesha smbd; do pgrep --list-name "$name" || true; done
  grep -E 'pvcheck|nfs4|cifs' /proc/mounts || true
  losetup --all
  dmsetup ls
  ip -brief link
  sysctl vm.overcommit_memory kernel.panic kernel.panic_on_oops net.ipv4.ip_forward
}

# check HOW NAME ARGUMENTS: the run must pass, and leave nothing behind.
check() {
  local how=$1 name=$2 status=0
  shift 2
  "$how" pvcheck run --cluster local --pull never --timeout 5m --out "$name" "$@" || status=$?
  cp -r "$name" /results/
  # systemd removes an empty scope, and the kernel an unused device, a moment later.
  for _ in $(seq 10); do [ "$(traces)" = "$untouched" ] || sleep 1; done
  diff <(echo "$untouched") <(traces)
  return "$status"
}

[ "$(stat --file-system --format %T /sys/fs/cgroup)" = cgroup2fs ]
aa-enabled
untouched=$(traces)

in_session pvcheck doctor
check in_session backends backends.yaml --scenario claim-lifecycle,shared-access,logical-volume
grep -q 'its data was deleted from the nfs backend' backends/run.json
check as_service local-path local-path
check in_session csi-reference csi-reference
