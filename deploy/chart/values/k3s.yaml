# k3s keeps kubelet's usual root. If it was started with `--kubelet-arg root-dir=...`, put that here.
agent:
  kubeletRoot: /var/lib/kubelet
