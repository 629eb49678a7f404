# Mounts what an SSH host needs on its disk $1. It has this machine's programs, and shares the folders that follow.
cd "$1"
shift
mount --bind --read-only /usr usr
mount --bind /proc proc
mount -t tmpfs -o mode=755 tmpfs run
mkdir run/sshd

mount -t tmpfs -o mode=755 tmpfs dev
cp -a /dev/full /dev/null /dev/random /dev/tty /dev/urandom /dev/zero /dev/fd /dev/stdin /dev/stdout /dev/stderr dev
mkdir dev/pts
mkdir -m 1777 dev/shm
mount -t devpts -o ptmxmode=666 devpts dev/pts
ln -s pts/ptmx dev/ptmx

cat /proc/sys/kernel/random/uuid >run/boot_id
chmod 444 run/boot_id
mount --bind run/boot_id proc/sys/kernel/random/boot_id

for shared; do
  mkdir -p ".$shared"
  mount --bind "$shared" ".$shared"
done
