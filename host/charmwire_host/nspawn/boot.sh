#!/bin/sh
# Runs one container until it is off. It has a mount namespace of its own, so no mount here can outlive it.
set -eu
directory=$1 name=$2 runtimes=$3 sockets=$4 storage=$5
bridge=$6 link=$7 mac=$8 address=$9 gateway=${10} mtu=${11}

# Relative paths, because mount's options cannot hold every character that a home's path can.
cd "$directory"
mount -t overlay overlay -o lowerdir=image/root,upperdir=upper,workdir=work root 2>/dev/null || {
    echo "cannot mount an overlay in $directory; put CHARMWIRE_HOME on a local file system such as ext4 or xfs" >&2
    exit 1
}
inside=root/var/lib/charmwire
mkdir -p $inside/machine $inside/storage machine/kits machine/sockets /run/systemd/nspawn
mount --bind machine $inside/machine
mount --bind "$storage" $inside/storage
mount --bind -o ro "$runtimes" $inside/machine/kits
mount --bind -o ro "$sockets" $inside/machine/sockets
mount -t tmpfs tmpfs /run/systemd/nspawn

: >network
unshare --net=network true
ip link add "$link" mtu "$mtu" master "$bridge" up type veth peer name eth0 address "$mac" mtu "$mtu" netns ./network
nsenter --net=network ip -batch - <<END
link set lo up
address add $address broadcast + dev eth0
link set eth0 up
route add default via $gateway
END

# 133 asks for a reboot.
status=133
while [ $status = 133 ]; do
    status=0
    systemd-nspawn --quiet --boot --directory=root --machine="$name" --register=no --keep-unit --settings=no \
        --network-namespace-path="$PWD/network" --resolv-conf=off --timezone=off --link-journal=no \
        --console=passive || status=$?
done
[ $status != 0 ] || echo "it was powered off"
exit $status
