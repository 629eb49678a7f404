# Prepares namespaces to be a node, with its state in the folder $1, its programs in $2, and the cgroup $3.
cd "$1"
mkdir cni sysctls tools volumes
mount --bind "$2" tools
for folder in /var/lib /var/log; do mount -t tmpfs tmpfs $folder; done

# The kubelet insists on these settings of the whole machine, so it is shown files that have them.
pretend() {
  echo "$2" >"sysctls/${1##*/}"
  mount --bind "sysctls/${1##*/}" "/proc/sys/$1"
}
pretend kernel/keys/root_maxbytes 25000000
pretend kernel/keys/root_maxkeys 1000000
pretend kernel/panic 10
pretend kernel/panic_on_oops 1
pretend vm/overcommit_memory 1
pretend vm/panic_on_oom 0

# Neither the kubelet nor the API server will name loopback as its address.
# With no address of its own a bridge borrows a pod's, and the others lose their way to it when that pod goes.
ip link add pods address 02:00:0a:58:00:01 type bridge
ip address add 10.88.0.1/16 dev pods
ip link set pods up
echo '{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "pods", "isGateway": true,
  "ipam": {"type": "host-local", "subnet": "10.88.0.0/16"}}]}' >cni/pods.conflist

openssl req -config /dev/null -x509 -days 7 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 \
  -CA tls/ca.pem -CAkey tls/ca-key.pem -subj /O=system:masters/CN=admin -out tls/admin.pem -keyout tls/admin-key.pem \
  -addext basicConstraints=critical,CA:FALSE -addext extendedKeyUsage=clientAuth

cat >containerd.toml <<END
version = 2
root = "$1/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]
grpc.address = "$1/containerd.sock"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:latest"
# Root may lack CAP_SYS_RESOURCE here.
restrict_oom_score_adj = true
cni = { bin_dir = "/usr/lib/cni", conf_dir = "$1/cni" }
END

cat >kubelet.yaml <<END
kind: KubeletConfiguration
apiVersion: kubelet.config.k8s.io/v1beta1
containerRuntimeEndpoint: unix://$1/containerd.sock
address: 127.0.0.1
authentication: {x509: {clientCAFile: $1/tls/ca.pem}}
tlsCertFile: $1/tls/server-cert.pem
tlsPrivateKeyFile: $1/tls/server-key.pem
cgroupRoot: /$3
volumePluginDir: /run/volume-plugins
# It leaves this machine's settings alone.
protectKernelDefaults: true
makeIPTablesUtilChains: false
maxOpenFiles: $(ulimit -Hn)
oomScoreAdj: 0
failSwapOn: false
resolvConf: ""
# An image that it collected could not be pulled again, and the disk is not its own.
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 1Mi}
END

cat >audit.yaml <<END
kind: Policy
apiVersion: audit.k8s.io/v1
omitStages: [ResponseStarted, ResponseComplete]
rules: [{level: Metadata, userGroups: [system:serviceaccounts]}]
END
