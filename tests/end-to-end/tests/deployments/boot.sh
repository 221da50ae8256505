#!/bin/sh
# boot.sh CGROUP [PREFIX]: becomes a machine whose every change ends with it. It must be started with
# mounts of its own. The libraries of PREFIX, with their newer glibc, are laid over Debian's.
set -eu

if [ $$ != 1 ]; then
    while IFS=: read -r _ controllers path; do
        hierarchy=/sys/fs/cgroup/${controllers#name=}
        if [ -z "$controllers" ] && [ -d /sys/fs/cgroup/unified ]; then
            hierarchy=/sys/fs/cgroup/unified
        fi
        own=$hierarchy$path/$1
        mkdir "$own"
        if [ "$controllers" = cpuset ]; then
            cat "$own/../cpuset.cpus" > "$own/cpuset.cpus"
            cat "$own/../cpuset.mems" > "$own/cpuset.mems"
        fi
        echo $$ > "$own/cgroup.procs"
        echo "$hierarchy" >> hierarchies
        mount --bind "$own" "$hierarchy"
    done <<END
$(cat /proc/self/cgroup)
END
    exec unshare --cgroup --net --uts --ipc --pid --fork --kill-child --mount-proc sh "$0" "$@"
fi

lay_over() {
    mkdir -p "layers$1/upper" "layers$1/work"
    mount -t overlay overlay "$1" -o "lowerdir=$2,upperdir=layers$1/upper,workdir=layers$1/work"
}
lay_over /etc /etc
lay_over /usr /usr
if [ $# = 2 ]; then
    lay_over /usr/lib/x86_64-linux-gnu "$2/lib:/usr/lib/x86_64-linux-gnu"
fi
for folder in /dev/shm /opt /run /var/lib /var/log /var/spool; do
    mount -t tmpfs -o mode=755 tmpfs $folder
done
chmod 1777 /dev/shm
mknod -m 666 /run/fuse c 10 229
mount --bind /run/fuse /dev/fuse

hostname node
ip link set lo up
ip link add eth0 up type veth peer name nowhere
ip link set nowhere up
ip address add 10.200.0.1/24 dev eth0
printf '127.0.0.1 localhost\n10.200.0.1 node\n' > /etc/hosts
mount --make-rshared /

echo booted
while :; do
    sleep 1000 &
    wait
done
