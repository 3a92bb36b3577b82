apiVersion: v2
name: keelstone
description: Turns the disks inside Kubernetes nodes into volumes
type: application
version: 0.1.0
appVersion: 0.1.0
# From 1.30 on, a pod's token names its node. That is how an agent proves who it is.
kubeVersion: ">=1.30.0-0"
keywords: [storage, csi, local-volumes]
