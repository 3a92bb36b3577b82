{{- with .Values.monitoring.serviceMonitor }}
{{- if .enabled }}
{{- range list "controller" "agent" }}
---
apiVersion: v1
kind: Service
metadata:
  name: keelstone-{{ . }}-metrics
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "keelstone.labels" . | nindent 4 }}
spec:
  clusterIP: None
  # A pod that is not ready has the most to tell.
  publishNotReadyAddresses: true
  selector:
    {{- include "keelstone.labels" . | nindent 4 }}
  ports:
    - {name: metrics, port: 80, targetPort: metrics}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: keelstone
  namespace: {{ quote $.Release.Namespace }}
  labels: {{ merge dict (.labels | default dict) (include "keelstone.labels" "monitoring" | fromYaml) | toJson }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: keelstone}
  endpoints:
    # The controller's `node` label names the node that a series is about, not the one that it runs on.
    - {port: metrics, interval: {{ quote .interval }}, honorLabels: true}
{{- end }}
{{- end }}

{{- with .Values.monitoring.rules }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: keelstone
  namespace: {{ quote $.Release.Namespace }}
  labels: {{ merge dict (.labels | default dict) (include "keelstone.labels" "monitoring" | fromYaml) | toJson }}
spec:
  {{- $.Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- end }}

{{- with .Values.monitoring.dashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: keelstone-dashboard
  namespace: {{ quote $.Release.Namespace }}
  labels: {{ merge dict (.labels | default dict) (include "keelstone.labels" "monitoring" | fromYaml) | toJson }}
data:
  keelstone.json: |
    {{- $.Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
{{- end }}
