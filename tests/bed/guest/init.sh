#!/bin/sh
# A node's whole start-up: containerd, a kubelet that is started again when it ends, and a shell for the test.
export PATH=/usr/bin:/usr/sbin:/bin:/sbin
. /etc/node/settings
printf "\nnode: starting\n"

mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t devtmpfs dev /dev
mount -t cgroup2 cgroup /sys/fs/cgroup
mount -t tmpfs run /run
mkdir -p /dev/pts /dev/shm /run/shared /var/lib/cni
# A reset can leave a result of the CNI empty on a disk, and containerd then never removes that sandbox.
mount -t tmpfs cni /var/lib/cni
# As on an immutable system, a config that an agent adds does not outlast the boot.
mkdir -p /etc/cni/net.d
cp -r /etc/cni/net.d /run/
mount -o bind /run/net.d /etc/cni/net.d
mount -t devpts devpts /dev/pts
mount --make-rshared /
[ -z "$DRIVER" ] || insmod /modules/$DRIVER

hostname "$NAME"
echo "127.0.0.1 localhost $NAME" > /etc/hosts
echo 'root:x:0:0::/:/bin/sh' > /etc/passwd
: > /etc/resolv.conf
ip link set lo up
ip address add "$ADDRESS/24" dev eth0
ip link set eth0 up
ip route add default via "$GATEWAY"

containerd --config /etc/node/containerd.toml >> /var/log/containerd.log 2>&1 &
until [ -S /run/containerd/containerd.sock ]; do sleep 0.2; done
for image in /images/*.tar; do
    [ -e "$image" ] && ctr --namespace k8s.io images import "$image" && rm "$image"
done
sync
nc -ll -p 2222 -e /bin/sh &

# Reboots as a system with no graceful node shutdown does: first the services end, and then everything else.
reboot_in_order() {
    killall kubelet containerd
    sleep 1
    kill -TERM -1
    sleep 2
    kill -KILL -1
    sync
    reboot -f
}
trap reboot_in_order TERM

while :; do
    while [ -e /etc/node/no-kubelet ]; do sleep 1; done
    kubelet --config /etc/node/kubelet.yaml --kubeconfig /etc/node/kubeconfig --node-ip "$ADDRESS" \
        --node-labels "$LABELS" >> /var/log/kubelet.log 2>&1 &
    wait $!
    sleep 1
done
