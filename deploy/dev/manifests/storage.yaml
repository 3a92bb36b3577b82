apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: csi.keelstone.io}
spec:
  attachRequired: false
  storageCapacity: true
  fsGroupPolicy: File
  podInfoOnMount: false
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: keelstone}
provisioner: csi.keelstone.io
volumeBindingMode: WaitForFirstConsumer
reclaimPolicy: Delete
parameters: {poolClass: File}
