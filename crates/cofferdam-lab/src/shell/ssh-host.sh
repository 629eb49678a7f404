# Makes the disk of an SSH host, and the keys of both sides, in the folder $1.
cd "$1"
umask 022
mkdir root
for key in root/host-key client-key; do ssh-keygen -q -t ed25519 -N '' -f $key; done

cd root
mkdir -p dev etc home/agent proc root run usr workspace
mkdir -m 1777 tmp
for folder in /bin /sbin /lib*; do ln -s "usr$folder" ".$folder"; done
cp -a /etc/alternatives /etc/ld.so.cache etc
printf '%s\n' root:x:0:0::/root:/bin/sh agent:x:1000:1000::/home/agent:/bin/bash \
  nobody:x:65534:65534::/nonexistent:/bin/false sshd:x:100:65534::/run/sshd:/bin/false >etc/passwd
printf '%s\n' root:x:0: agent:x:1000: nogroup:x:65534: >etc/group
printf '%s\n' 'root:*:1::::::' 'agent:*:1::::::' >etc/shadow
cp ../client-key.pub etc/authorized_keys

# A login that talks, on both streams, and ends no line.
echo 'Authorized users only.' >etc/banner
echo 'printf "Welcome back"; echo "a warning" >&2; export FROM_LOGIN=yes' >home/agent/.bashrc
chown -R 1000:1000 home/agent workspace

cat >etc/sshd_config <<END
ListenAddress 127.0.0.1
HostKey /host-key
AuthorizedKeysFile /etc/authorized_keys
Banner /etc/banner
PidFile none
UsePAM no
# The default takes 100 ms of processor time for each connection.
KexAlgorithms curve25519-sha256
END
