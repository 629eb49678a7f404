# Takes $2 bytes from stdin as the program $1, which appears whole or not at all.
receive() {
  trap 'rm -f "$partial"' EXIT
  partial=$1.$$
  head -c "$2" >"$partial"
  [ $(($(wc -c <"$partial"))) = "$2" ]
  chmod 755 "$partial"
  mv -f "$partial" "$1"
}
