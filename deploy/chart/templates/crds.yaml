{{- /*
Templates, because Helm never updates what is in a chart's crds folder. The file is edited as text, since parsing it
would turn its large integers into floats.
*/ -}}
{{- if .Values.crds.enabled }}
{{ .Files.Get "files/crds.yaml" | replace "\nmetadata:\n" "\nmetadata:\n  annotations:\n    helm.sh/resource-policy: keep\n" }}
{{- end }}
