#!/bin/bash
# The first process of a node, in its new namespaces. machine.rs sets the variables, and the working
# folder has the node's settings and logs.
# shellcheck disable=SC2153
set -euo pipefail
read -r _ root_outside _ < /proc/self/uid_map
[ "$root_outside" != 0 ] || { echo "a kubelet must not run as the machine's root" >&2; exit 1; }

hostname "$NODE"
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t tmpfs tmpfs /sys/fs/cgroup
for controllers in $CGROUP_CONTROLLERS; do
    folder=/sys/fs/cgroup/${controllers#name=}
    mkdir "$folder"
    mount -t cgroup -o "${controllers/#name=/none,name=}" cgroup "$folder"
done
mount -t tmpfs tmpfs /run
mount --bind "$DISK" /var/lib
mount --bind log /var/log
mount --make-rshared /

# File 3 is the sandbox's network.
ip link add eth0 address "$MAC" type veth peer name "$NODE" netns /proc/self/fd/3
nsenter --net=/proc/self/fd/3 ip link set "$NODE" master "$BRIDGE" up
exec 3<&-
ip link set lo up
ip address add "$ADDRESS/24" dev eth0
ip link set eth0 up
ip route add default via "$GATEWAY"
sh -ec "$ROUTES"
echo 1 > /proc/sys/net/ipv4/ip_forward

mapfile -t kubelet_flags <<< "$KUBELET_FLAGS"
mapfile -t kube_proxy_flags <<< "$KUBE_PROXY_FLAGS"
containerd --config containerd.toml >> containerd.log 2>&1 &
ctr --connect-timeout 60s version > /dev/null
"$PROGRAMS/kubelet" "${kubelet_flags[@]}" >> kubelet.log 2>&1 &
"$PROGRAMS/kube-proxy" "${kube_proxy_flags[@]}" >> kube-proxy.log 2>&1 &
# If one of the three ends, the node does too, and says why.
wait -n || true
tail -n 3 containerd.log kubelet.log kube-proxy.log
exit 1
