# shellcheck shell=sh
# Gives the node $1 empty disks of $2 bytes each. With $3, it makes a volume group of that name.
set -eu
count=$1 size=$2 group=${3-}
disks=

# remove_holders NAME: removes the logical volumes on a block device, the uppermost first.
remove_holders() {
    for holder in /sys/class/block/"$1"/holders/*; do
        [ -e "$holder" ] || continue
        (remove_holders "${holder##*/}")
        dmsetup remove --deferred --noudevsync "$(cat "$holder/dm/name")" || true
    done
}

release() {
    for disk in $disks; do
        remove_holders "${disk##*/}"
    done
    exit 0
}
trap release TERM

mkdir -p /dev/disk/by-id
for number in $(seq "$count"); do
    truncate -s "$size" "/disks/$number"
    # Another cluster may take the free device first.
    for _ in 1 2 3 4 5; do
        disk=$(losetup -f)
        if losetup "$disk" "/disks/$number"; then break; fi
        disk=
    done
    # Detaching a device that is open takes effect when it is closed, however this pod ends.
    exec 3<"$disk"
    sleep 2147483647 &
    losetup -d "$disk"
    ln -sf "$disk" "/dev/disk/by-id/pvcheck-$number"
    disks="$disks $disk"
done

if [ -n "$group" ]; then
    # Every cluster on a machine sees the same devices, so only one can have the name at a time.
    # shellcheck disable=SC2086
    until vgcreate --config 'devices { obtain_device_list_from_udev = 0 }' "$group" $disks; do
        sleep 2
    done
fi
touch /tmp/ready
wait
