apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: csi.keelstone.io
  labels:
    app.kubernetes.io/name: keelstone
spec:
  attachRequired: false
  storageCapacity: true
  fsGroupPolicy: File
  podInfoOnMount: false
