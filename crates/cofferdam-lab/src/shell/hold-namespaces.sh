# Prepares new namespaces, then keeps them alive until stdin yields a line or ends. $1 is the cgroup parent.

# Mounts must travel between the daemon and its containers, but were cut off from the host's first.
mount --make-rshared /

# Hide the sockets and settings of any Docker on the host. resolv.conf may be a link into /run.
resolver=$(readlink -m /etc/resolv.conf)
mount -t tmpfs -o mode=755 tmpfs /run
case $resolver in /run/*) install -D -m 644 /dev/null "$resolver" ;; esac
[ ! -d /etc/docker ] || mount -t tmpfs tmpfs /etc/docker

ip link set lo up
echo ready
read -r _ || true

# Under cgroup v1 not even SIGKILL ends a paused container.
for state in /sys/fs/cgroup/freezer/"$1"/*/freezer.state /sys/fs/cgroup/freezer/"$1"/*/*/freezer.state; do
  [ ! -e "$state" ] || echo THAWED >"$state" || true
done
