# Runs Podman's service with its state in the folder $1. It has no setting for its cgroup parent, so it gets a
# cgroup namespace, and sees only that.
if [ $# = 2 ]; then
  for hierarchy in $(findmnt -nl -t cgroup,cgroup2 -o TARGET); do
    if [ -e /run/podman-prepared ]; then echo $$ >"$hierarchy/cgroup.procs"; else echo $$ >"$hierarchy/$2/cgroup.procs"; fi
  done
  exec unshare --cgroup sh -eu "$0" "$1"
fi

if [ ! -e /run/podman-prepared ]; then
  findmnt -nl -t cgroup,cgroup2 -o TARGET,FSTYPE,FS-OPTIONS | while read -r hierarchy type options; do
    umount "$hierarchy"
    mount -t "$type" -o "$options" "$type" "$hierarchy"
  done
  for folder in /dev/shm /var/lib; do mount -t tmpfs tmpfs $folder; done
  touch /run/podman-prepared
fi

cat >"$1/containers.conf" <<END
[containers]
default_ulimits = ["nofile=$(ulimit -Hn):$(ulimit -Hn)", "nproc=$(prlimit --nproc --raw --noheadings --output HARD,HARD | sed 's/unlimited/-1/g; s/ /:/')"]
log_driver = "k8s-file"
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
runtime = "runc"
[network]
network_backend = "cni"
network_config_dir = "$1/networks"
END
printf '[[registry]]\nlocation = "localhost"\ninsecure = true\n' >"$1/registries.conf"
export CONTAINERS_CONF="$1/containers.conf" CONTAINERS_REGISTRIES_CONF="$1/registries.conf"
exec podman --root "$1/data" --storage-driver overlay system service --time 0 "unix://$1/docker.sock"
