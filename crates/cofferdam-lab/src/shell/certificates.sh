# Makes a new authority named $2 in folder $1, and a server and a client certificate signed by it.
mkdir "$1"
cd "$1"

certify() {
  openssl req -config /dev/null -x509 -days 7 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 "$@"
}
certify_leaf() { certify -CA ca.pem -CAkey ca-key.pem -addext basicConstraints=critical,CA:FALSE "$@"; }

certify -subj "/CN=$2" -out ca.pem -keyout ca-key.pem \
  -addext basicConstraints=critical,CA:TRUE -addext keyUsage=critical,keyCertSign
certify_leaf -subj /CN=server -out server-cert.pem -keyout server-key.pem \
  -addext extendedKeyUsage=serverAuth -addext subjectAltName=IP:127.0.0.1,DNS:localhost
certify_leaf -subj /CN=client -out cert.pem -keyout key.pem -addext extendedKeyUsage=clientAuth
