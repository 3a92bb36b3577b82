# MicroK8s keeps kubelet's root inside its snap.
agent:
  kubeletRoot: /var/snap/microk8s/common/var/lib/kubelet
