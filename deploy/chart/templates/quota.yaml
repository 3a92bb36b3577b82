{{- /* Some clusters, GKE's among them, admit the system's priority classes only where a quota names them. */ -}}
apiVersion: v1
kind: ResourceQuota
metadata:
  name: keelstone-critical-pods
  namespace: {{ .Release.Namespace }}
  labels:
    app.kubernetes.io/name: keelstone
spec:
  hard: {pods: 1M}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}
