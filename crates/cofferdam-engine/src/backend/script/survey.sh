home=${HOME:-} uid=$(id -u) gid=$(id -g)
user=$uid:$gid
# What /etc/passwd says, the guest finds by itself, and for other users too.
if [ -r /etc/passwd ]; then
  while IFS=: read -r _ _ their_uid their_gid _ their_home _; do
    [ "$their_uid:$their_gid" != "$uid:$gid" ] || user=$uid
    [ "$their_uid:$their_home" != "$uid:$home" ] || unset HOME USER LOGNAME
  done </etc/passwd
fi
printf '%s\0' "$(uname -s)" "$(uname -m)" "$user" "$home" "$PWD"
[ ! -r /proc/self/environ ] || cat /proc/self/environ
