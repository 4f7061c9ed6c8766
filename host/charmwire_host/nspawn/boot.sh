#!/bin/sh
# Runs one container until it is off. It has a mount namespace of its own, so no mount here can outlive it.
set -eu
directory=$1 name=$2 runtimes=$3 sockets=$4 storage=$5
bridge=$6 link=$7 mac=$8 address=$9 gateway=${10} mtu=${11}
python=${12} first_id=${13} ids=${14} mapped=${15}

map() {
    "$python" -IS "${0%/*}/id_mapping.py" "$first_id" "$@"
}

# Everything goes by way of $mapped, because mount's options cannot hold every character that a home's path can.
cd "$directory"
mkdir -p /run/systemd/nspawn
mount -t tmpfs -o mode=755 tmpfs /run/systemd/nspawn
map folders . "$mapped/own" image/root "$mapped/image" "$runtimes" "$mapped/kits" "$sockets" "$mapped/sockets"
layers=lowerdir=$mapped/image,upperdir=$mapped/own/upper,workdir=$mapped/own/work
mkdir "$mapped/root" "$mapped/storage"
mount -t overlay overlay -o "nodev,$layers" "$mapped/root" 2>/dev/null || {
    echo "cannot mount an overlay in $directory; it needs Linux 5.19 or later, and CHARMWIRE_HOME on ext4 or xfs" >&2
    exit 1
}
# Shared, so that storage which is mounted here later appears inside too.
mount --bind -o ro storage "$mapped/storage"
mount --make-private "$mapped/storage"
mount --make-shared "$mapped/storage"
map storage "$storage" "$mapped/storage"

# Only systemd-nspawn can make a network that the container's root owns. Its boot waits for the route.
plug_in() {
    ip link delete "$link" 2>/dev/null || true
    ip link add "$link" mtu "$mtu" master "$bridge" up type veth peer name eth0 address "$mac" mtu "$mtu" netns "$1"
    nsenter --target="$1" --net ip -batch - <<END
address add $address broadcast + dev eth0
link set eth0 up
route add default via $gateway
END
}

plug_in_child_of() {
    while kill -0 "$1" 2>/dev/null; do
        for child in $(cat "/proc/$1/task/$1/children" 2>/dev/null); do
            if network=$(readlink "/proc/$child/ns/net") && [ "$network" != "$(readlink /proc/self/ns/net)" ]; then
                # If the container has failed already, its own last words say more.
                problem=$(plug_in "$child" 2>&1) || [ ! -e "/proc/$child/ns/net" ] || {
                    echo "cannot connect it to $bridge: $problem" >&2
                    exit 1
                }
                return
            fi
        done
        sleep 0.02
    done
}

inside=/var/lib/charmwire
# 133 asks for a reboot.
status=133
while [ $status = 133 ]; do
    systemd-nspawn --quiet --boot --directory="$mapped/root" --machine="$name" --register=no --keep-unit --settings=no \
        --private-users="$first_id:$ids" --private-users-ownership=off --private-network \
        --bind="$mapped/own/machine:$inside/machine" --bind="$mapped/storage:$inside/storage" \
        --bind-ro="$mapped/kits:$inside/machine/kits" --bind-ro="$mapped/sockets:$inside/machine/sockets" \
        --resolv-conf=off --timezone=off --link-journal=no --console=passive &
    plug_in_child_of $!
    status=0
    wait $! || status=$?
done
[ $status != 0 ] || echo "it was powered off"
exit $status
