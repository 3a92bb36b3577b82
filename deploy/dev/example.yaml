# A claim and a pod to try on the dev cluster: kubectl exec -it example -- bash
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: example}
spec:
  storageClassName: keelstone
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Gi}}
---
apiVersion: v1
kind: Pod
metadata: {name: example}
spec:
  containers:
    - name: main
      image: keelstone.local/toolbox
      volumeMounts: [{name: data, mountPath: /data}]
  volumes: [{name: data, persistentVolumeClaim: {claimName: example}}]
