#!/bin/sh
# Makes the machine a Kubernetes cluster of one node. It starts the daemons, and does not wait.
set -eu

daemon() {
    setsid "$@" < /dev/null > "$1.log" 2>&1 &
}

mkdir -p /etc/containerd /etc/cni/net.d /var/lib/kubelet
cat > /etc/containerd/config.toml <<END
version = 3
root = '$PWD/containerd'
# As under k3s and RKE2.
state = '/run/k3s/containerd'
[plugins.'io.containerd.cri.v1.images']
pinned_images.sandbox = 'localhost/debian:12-slim'
[plugins.'io.containerd.cri.v1.runtime']
restrict_oom_score_adj = true
disable_apparmor = true
cni.bin_dirs = ['/usr/lib/cni']
END
cat > /etc/cni/net.d/pods.conflist <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": {
  "type": "host-local", "subnet": "10.244.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}
END
cat > kubeconfig <<END
clusters: [{name: it, cluster: {server: "https://10.200.0.1:6443", insecure-skip-tls-verify: true}}]
users: [{name: it, user: {token: token}}]
contexts: [{name: it, context: {cluster: it, user: it}}]
current-context: it
END
cat > kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
failSwapOn: false
makeIPTablesUtilChains: false
oomScoreAdj: 0
protectKernelDefaults: true
evictionHard: {memory.available: 1Mi}
imageGCHighThresholdPercent: 100
resolvConf: ""
END
echo token,admin,admin,system:masters > tokens.csv
openssl genrsa -out accounts.key 2048

# The kernel's settings are the real machine's, but for those of the network.
mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,ro /proc/sys
# A kubelet sets these for the whole kernel, unless it finds them so. It is shown files instead.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$(mktemp -p /run)
    echo "${setting#*=}" > "$file"
    mount --bind "$file" "/proc/sys/${setting%=*}"
done

daemon containerd
daemon etcd --data-dir /var/lib/etcd
daemon kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address 10.200.0.1 \
    --cert-dir certificates --token-auth-file tokens.csv --authorization-mode RBAC --allow-privileged \
    --service-account-key-file accounts.key --service-account-signing-key-file accounts.key \
    --service-account-issuer https://node --service-cluster-ip-range 10.96.0.0/24 \
    --kubelet-preferred-address-types InternalIP
daemon kube-controller-manager --kubeconfig kubeconfig --leader-elect=false --secure-port 0
daemon kube-scheduler --kubeconfig kubeconfig --leader-elect=false --secure-port 0
daemon kubelet --kubeconfig kubeconfig --config kubelet.yaml --node-ip 10.200.0.1
