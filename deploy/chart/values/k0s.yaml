# This is <data dir>/kubelet, unless k0s was started with `--kubelet-root-dir`.
agent:
  kubeletRoot: /var/lib/k0s/kubelet
