#!/busybox sh
# The first program of a guest. At the first boot it unpacks the guest's own files from its second disk.
set -e
/busybox mount -t devtmpfs dev /dev
for module in $(/busybox cat /modules/order); do
    /busybox insmod "/modules/$module"
done
/busybox mount -t ext4 /dev/vda /disk
[ -e /disk/etc/node ] || /busybox tar -x -f /dev/vdb -C /disk
exec /busybox switch_root /disk /etc/node/init.sh
