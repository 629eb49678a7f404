# Becomes the guest $1, as $5 in the folder $2, once that has arrived. After $3 looks it gives up, with exit code $4.
trap 'exit 0' TERM
left=$3
until [ -x "$1" ]; do
  [ $((left -= 1)) -ge 0 ] || exit "$4"
  sleep 0.05 2>/dev/null || sleep 1 || exit 127
done
exec "$1" "$5" "$2"
