# Does the action $1 for the sandbox in the folder $3, with the guest program $2.
action=$1 guest=$2 folder=$3
shift 3

# The pipe waits for a guest that detaches, which speaks after its parent has left.
run_guest() {
  [ -x "$guest" ] || exit 66
  "$guest" "$1" "$folder/guest" </dev/null 2>&1 | cat
}

make_folder() {
  # Root's commands may run as other users, who must be able to pass through.
  if [ "$(id -u)" = 0 ]; then umask 066; else umask 077; fi
  mkdir -p "$1"
}

case $action in
install)
  make_folder "${guest%/*}"
  receive "$guest" "$1"
  ;;
look)
  echo "boot=$(cat /proc/sys/kernel/random/boot_id)"
  [ ! -d "$1" ] || echo workspace=
  [ ! -d "$folder/guest" ] || echo "exit=$(cat "$folder/guest/private/exit" 2>/dev/null)"
  [ ! -x "$guest" ] || { echo program= && run_guest find; }
  ;;
create)
  make_folder "$folder/guest"
  umask 022
  # This only proves that it can be made. The guest makes it, and gives it to the commands' user.
  [ -d "$1" ] || { mkdir -p "$1" && rmdir "$1"; }
  ;;
start)
  make_folder "$folder/guest/private"
  (umask 077 && printf %b "$1" >"$folder/guest/private/settings")
  echo "boot=$(cat /proc/sys/kernel/random/boot_id)"
  run_guest start
  ;;
stop)
  run_guest stop
  ;;
discard | destroy)
  make_folder "$folder/guest"
  run_guest remove
  if [ "$action" = destroy ] && ! rm -rf "$folder" 2>/dev/null; then
    chmod -R u+rwX "$folder" || true
    rm -rf "$folder"
  fi
  ;;
list)
  # The programs are shared, so they are left over only when no sandbox is there, of any state folder.
  shared=$1/guests
  for path in "$1"/sandboxes/*; do
    [ ! -d "$path" ] || { shared= && echo "sandbox=${path##*/}"; }
  done
  [ ! -d "$shared" ] || echo guests=
  ;;
forget)
  rm -rf "$1/guests"
  rmdir "$1/sandboxes" "$1" 2>/dev/null || true
  ;;
esac
