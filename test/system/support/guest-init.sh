#!/bin/busybox sh
# The guest's first process: gives it a Soft-RoCE device on a dummy link, and runs /job among the host's files.
/bin/busybox --install -s /bin
trap 'echo "guest: status $?"; poweroff -f' EXIT
set -e
for module in $(cat /modules/order); do insmod "/modules/$module"; done
mkdir -p /host
mount -t 9p -o trans=virtio,version=9p2000.L,ro,cache=loose,msize=512000 host /host
mount -t proc proc /host/proc
mount -t sysfs sysfs /host/sys
mount -t devtmpfs devtmpfs /host/dev
mkdir -p /host/dev/shm
mount -t tmpfs tmpfs /host/dev/shm
cp /job /host/dev/shm/job
export PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/dev/shm TMPDIR=/dev/shm
ip link set lo up
ip address add 10.77.1.1/24 dev dummy0
ip link set dummy0 mtu 9000 up
chroot /host rdma link add rxe0 type rxe netdev dummy0
chroot /host bash -e /dev/shm/job
