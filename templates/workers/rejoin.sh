# Gives a node that has joined the plane's present address and authorities, and a new certificate. Its pods keep
# running. Run it there as root.
# shellcheck shell=sh disable=SC2154  # ctl sets the three variables above this line
set -eu
cd /etc/kubernetes
certificate=/var/lib/kubelet/pki/kubelet-client-current.pem
[ -e kubelet.conf ] || { echo "this machine has not joined; use kubeadm join" >&2; exit 1; }

finish() {
  rm -f bootstrap-kubelet.conf
  [ -e kubelet.conf.before ] || return 0
  systemctl stop kubelet
  for file in kubelet.conf pki/ca.crt "$certificate"; do mv -f "$file.before" "$file" || true; done
  systemctl start kubelet
  echo "the kubelet got no new certificate, and has its old files again; see its log" >&2
}
trap finish EXIT
trap 'exit 1' HUP INT TERM

(umask 077 && cat >bootstrap-kubelet.conf) <<END
{"apiVersion": "v1", "kind": "Config", "current-context": "plane",
 "contexts": [{"name": "plane", "context": {"cluster": "plane", "user": "bootstrap"}}],
 "clusters": [{"name": "plane", "cluster": {"server": "$server", "certificate-authority-data": "$bundle"}}],
 "users": [{"name": "bootstrap", "user": {"token": "$token"}}]}
END
systemctl stop kubelet
for file in kubelet.conf pki/ca.crt "$certificate"; do mv -f "$file" "$file.before"; done
echo "$bundle" | base64 -d >pki/ca.crt
systemctl start kubelet

seconds=0
until [ -e "$certificate" ]; do
  [ "$((seconds += 1))" -le 90 ] || exit 1
  sleep 1
done
rm -f kubelet.conf.before pki/ca.crt.before "$certificate.before"
echo "the node has its new credentials"
