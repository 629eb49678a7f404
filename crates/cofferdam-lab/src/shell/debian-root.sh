# Builds a slim root file system of the host's own release in folder $1 and packs it as $2.
root=$1 tar=$2
. /etc/os-release

mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' \
  'Created-By: Packages' "Release: $VERSION_CODENAME" 'Component: main' | sed -n 1p)
# Cloud images name a file that lists mirrors.
case $mirror in
  mirror+file:*) mirror=$(awk '/^[a-z]/ { print $1; exit }' "${mirror#mirror+file:}") ;;
esac
[ -n "$mirror" ] || { echo "apt has no source for $VERSION_CODENAME" >&2; exit 1; }
# debootstrap does not read apt's settings.
eval "$(apt-config shell apt_proxy Acquire::http::Proxy)"
case ${apt_proxy:-} in http*) export http_proxy=$apt_proxy ;; esac

components=main
[ "$ID" != ubuntu ] || components=main,universe
debootstrap --variant=minbase --components=$components \
  --include=bash,python3,python3-venv,less,vim-tiny,procps,sudo "$VERSION_CODENAME" "$root" "$mirror"

chroot "$root" sh -ec '
  groupadd --gid 1000 agent
  groupadd --gid 2000 extra
  useradd --uid 1000 --gid agent --groups extra --create-home --shell /bin/bash agent
  echo "agent ALL=(ALL:ALL) NOPASSWD: ALL" >/etc/sudoers.d/agent
  # Without a network, looking up the host name only delays sudo and makes it print a warning.
  echo "Defaults !fqdn" >>/etc/sudoers.d/agent
  chmod 440 /etc/sudoers.d/agent
  rm -rf /usr/share/doc/* /usr/share/info/* /usr/share/locale/* /usr/share/man/* \
    /var/cache/apt/* /var/lib/apt/lists/*
'
tar --create --numeric-owner --one-file-system --exclude './dev/*' --file "$tar" --directory "$root" .
