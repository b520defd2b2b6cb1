# For `with`: one node, with the chart installed and scaled to nothing. KUBECONFIG has only the chart's role, and
# SKILLCELL_TEST_ADMIN has everything. The API server is on its Service's own address, since there is no kube-proxy.

export SKILLCELL_TEST_BACKEND=kubernetes SKILLCELL_TEST_ADMIN=$AREA/admin.json KUBECACHEDIR=$AREA/kubectl HELM_CACHE_HOME=$AREA/helm
export KUBECONFIG=$SKILLCELL_TEST_ADMIN SKILLCELL_TEST_IMAGE=localhost/skillcell:$("$PROGRAM" --version | cut -d' ' -f2)

# credentials TOKEN
credentials() {
    cat <<JSON
{"apiVersion": "v1", "kind": "Config", "current-context": "it", "users": [{"name": "it", "user": {"token": "$1"}}],
 "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it", "namespace": "test-sandboxes"}}],
 "clusters": [{"name": "it", "cluster": {"server": "https://$NODE", "certificate-authority": "$AREA/node.crt"}}]}
JSON
}
token=$(openssl rand -hex 16)
echo "$token,admin,admin,system:masters" >"$AREA/tokens.csv"
(umask 077 && credentials "$token" >"$KUBECONFIG")
daemon etcd etcd --data-dir etcd --unsafe-no-fsync
daemon apiserver kube-apiserver --etcd-servers http://127.0.0.1:2379 --bind-address $NODE --advertise-address $NODE --secure-port 443 \
    --endpoint-reconciler-type none --service-cluster-ip-range 10.96.0.0/24 --tls-cert-file node.crt --tls-private-key-file node.key \
    --authorization-mode RBAC --token-auth-file tokens.csv --kubelet-preferred-address-types InternalIP --watch-cache=false \
    --service-account-issuer node --service-account-key-file node.crt --service-account-signing-key-file node.key

mkdir "$AREA/cni"
cat >"$AREA/cni/pods.conflist" <<JSON
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.88.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}
JSON
cat >"$AREA/containerd.toml" <<TOML
version = 2
root = "$AREA/containerd"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
restrict_oom_score_adj = true
cni = { bin_dir = "/usr/lib/cni", conf_dir = "$AREA/cni" }
containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2"
containerd.runtimes.crun = { runtime_type = "io.containerd.runc.v2", options.BinaryName = "crun" }
TOML
daemon containerd containerd --config containerd.toml

# import NAME COMMAND LAYER…
import() (
    cd "$AREA/image"
    digests=$(for layer in "${@:3}"; do printf '"sha256:%s",' "$(openssl dgst -sha256 -r "$layer" | cut -c-64)"; done)
    layers=$(printf '"%s",' "${@:3}")
    echo "{\"os\": \"linux\", \"architecture\": \"$(dpkg --print-architecture)\", \"config\": {\"Cmd\": $2, \"Env\": [\"PATH=/usr/local/bin:/usr/bin:/bin\"]},
        \"rootfs\": {\"type\": \"layers\", \"diff_ids\": [${digests%,}]}}" >config.json
    echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"$1\"], \"Layers\": [${layers%,}]}]" >manifest.json
    tar --dereference --create manifest.json config.json "${@:3}" | ctr --namespace k8s.io images import - >/dev/null
)
mkdir -p "$AREA/image/usr/local/bin"
strip -o "$AREA/image/usr/local/bin/skillcell" "$PROGRAM"
tar --create --file "$AREA/image/program.tar" --directory "$AREA/image" usr
ln -s "$STORE/base.tar" "$AREA/image"
eventually ctr version
import localhost/pause:1 '["catatonit", "-P"]' base.tar
import "$SKILLCELL_TEST_IMAGE" '[]' base.tar program.tar

# The kubelet insists on these kernel settings, which are the whole machine's. It is shown files that say them.
for setting in kernel/keys/root_maxbytes=25000000 kernel/keys/root_maxkeys=1000000 kernel/panic=10 kernel/panic_on_oops=1 \
    vm/overcommit_memory=1 vm/panic_on_oom=0; do
    echo "${setting#*=}" >"$AREA/${setting//\//.}"
    mount --bind "$AREA/${setting//\//.}" "/proc/sys/${setting%=*}"
done
for controller in /sys/fs/cgroup/*; do mkdir "$controller/pods"; done
cp /sys/fs/cgroup/cpuset/cpuset.{cpus,mems} /sys/fs/cgroup/cpuset/pods
cat >"$AREA/kubelet.yaml" <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: $NODE
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupRoot: /pods
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
evictionHard: {memory.available: 100Mi}
failSwapOn: false
imageGCHighThresholdPercent: 100
makeIPTablesUtilChains: false
maxOpenFiles: $(ulimit -Hn)
oomScoreAdj: 0
protectKernelDefaults: true
volumePluginDir: $AREA/volumes
YAML
eventually kubectl get --raw /readyz
alone=(--kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0)
daemon controllers kube-controller-manager "${alone[@]}" --root-ca-file node.crt --service-account-private-key-file node.key
daemon scheduler kube-scheduler "${alone[@]}"
daemon kubelet kubelet --config kubelet.yaml --kubeconfig "$KUBECONFIG" --root-dir "$AREA/kubelet" --cert-dir "$AREA/pki" --node-ip $NODE

helm install test "$here/../../deploy/chart" --namespace default --set "image=$SKILLCELL_TEST_IMAGE,replicas=0" >/dev/null
eventually kubectl wait --for condition=Ready node/node --timeout 1s
eventually kubectl get serviceaccount default
credentials "$(kubectl create token test --namespace default --duration 6h)" >"$AREA/role.json"
export KUBECONFIG=$AREA/role.json

none_left() { ! kubectl --kubeconfig "$SKILLCELL_TEST_ADMIN" get pods --all-namespaces 2>&1 | grep -v '^No resources'; }
