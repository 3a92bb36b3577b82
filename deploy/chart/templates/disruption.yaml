{{- range $component := list "controller" "nats" }}
{{- $values := get $.Values $component }}
{{- if and (dig "enabled" true $values) (gt (int $values.replicas) 1) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "keelstone.metadata" (list $ $component) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "keelstone.labels" $component | nindent 6 }}
{{- end }}
{{- end }}
