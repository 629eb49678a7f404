# Installs Debian testing in the folder $1, for logins with the key $2. `dev` is the behaviour suite's ordinary user.
root=$1 key=$2
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Created-By: Packages' 'Label: Debian' | sed -n 1p)
eval "$(apt-config shell apt_proxy Acquire::http::Proxy)"
case ${apt_proxy:-} in http*) export http_proxy=$apt_proxy ;; esac
debootstrap --variant=minbase testing "$root" "$mirror"

put() { install -D -m "${2:-644}" /dev/stdin "$root/$1"; }
put etc/hosts </etc/hosts
printf '#!/bin/sh\nexit 101\n' | put usr/sbin/policy-rc.d 755
echo force-unsafe-io | put etc/dpkg/dpkg.cfg.d/quick
mount -t proc -o ro proc "$root/proc"
DEBIAN_FRONTEND=noninteractive chroot "$root" sh -ec '
  apt-get update -o Acquire::Check-Valid-Until=false
  apt-get install --yes --no-install-recommends \
    linux-image-cloud-amd64 initramfs-tools systemd-sysv udev dbus-user-session libpam-systemd openssh-server apparmor \
    docker.io docker-cli rootlesskit slirp4netns uidmap podman crun netavark aardvark-dns passt catatonit \
    apache2-utils busybox-static curl docker-registry git iproute2 iptables libcap2-bin nfs-kernel-server nftables nodejs openssl procps python3 python3-venv tini
  apt-get clean
  groupadd --gid 61234 dev
  useradd --uid 61234 --gid dev --groups docker --create-home --shell /bin/bash dev
  systemctl enable systemd-networkd
  systemctl disable nfs-server docker-registry docker.service containerd.service
  systemctl mask apt-daily.timer apt-daily-upgrade.timer tmp.mount
  systemctl --global enable podman.socket
'
umount "$root/proc"
rm "$root/usr/sbin/policy-rc.d"

echo machine | put etc/hostname
echo 127.0.0.1 localhost machine | put etc/hosts
put etc/resolv.conf </dev/null
printf '[Match]\nName=e*\n[Network]\nAddress=10.0.2.15/24\n' | put etc/systemd/network/wired.network
echo '{"features": {"containerd-snapshotter": true}}' | put etc/docker/daemon.json
for ids in subuid subgid; do echo dev:100000:65536 | put etc/$ids; done
put var/lib/systemd/linger/dev </dev/null
for home in root home/dev; do put $home/.ssh/authorized_keys <"$key"; done
put etc/systemd/user/docker.service <<'END'
[Service]
Type=notify
NotifyAccess=all
Environment=PATH=/usr/sbin:/usr/bin
ExecStart=/usr/share/docker.io/contrib/dockerd-rootless.sh
Delegate=yes
TasksMax=infinity
TimeoutSec=0
KillMode=mixed
END
