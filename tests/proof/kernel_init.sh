# A guest's first process: it sets up what Debian's own start would, runs kernel_guest, and turns the machine off.
set -e
export PATH=/venv/bin:/usr/bin:/bin LANG=C.UTF-8 PYTHONPATH=/project/tests

busybox mount -t proc proc /proc
busybox mount -t sysfs sys /sys
busybox mount -t devtmpfs dev /dev
mkdir -p /dev/pts /dev/shm /mnt/9p /home/user
busybox mount -t devpts pts /dev/pts
busybox mount -t tmpfs shm /dev/shm
busybox mount -t 9p -o trans=virtio,version=9p2000.L,cache=none shared /mnt/9p
ln -s /proc/self/fd /dev/fd
chmod 1777 /tmp /mnt/9p
/sbin/ldconfig

busybox ip link set lo up
busybox hostname localhost
printf '127.0.0.1 localhost\n::1 localhost\n' >/etc/hosts
printf 'root:x:0:0::/root:/bin/sh\nuser:x:1000:1000::/home/user:/bin/bash\n' >/etc/passwd
chown 1000:1000 /home/user

cd /project
python -m proof.kernel_guest || true
busybox poweroff -f
