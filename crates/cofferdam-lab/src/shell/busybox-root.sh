# Builds a root file system of kind $1 from the static BusyBox $2 in folder $3 and packs it as $4.
kind=$1 busybox=$2 root=$3 tar=$4
umask 022
mkdir "$root"
cd "$root"

if [ "$kind" = no-shell ]; then
  cp "$busybox" echo
else
  mkdir -p bin etc home/agent
  mkdir -m 700 root
  mkdir -m 1777 tmp
  cp "$busybox" bin/busybox
  "$busybox" --list | grep -vx busybox | sed 's|^|bin/|' | xargs -n 1 ln -s busybox
  printf '%s\n' root:x:0:0:root:/root:/bin/sh agent:x:1000:1000:agent:/home/agent:/bin/sh \
    nobody:x:65534:65534:nobody:/nonexistent:/bin/false >etc/passwd
  printf '%s\n' root:x:0: agent:x:1000: extra:x:2000:agent nobody:x:65534: >etc/group
  chown 1000:1000 home/agent
fi

if [ "$kind" = non-root ]; then
  mkdir app data
  echo seed >app/seed.txt
  chown -R 1000:1000 app data
fi

tar --create --numeric-owner --file "$tar" .
