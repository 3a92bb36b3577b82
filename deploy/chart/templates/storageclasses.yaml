{{- range $name, $class := .Values.storageClasses }}
{{- if and $class (dig "enabled" true $class) }}
{{- if and (eq (dig "parameters" "poolClass" "" $class) "File") (not (and $.Values.agent.filePool.enabled (eq $.Values.agent.filePool.class "File"))) }}
{{- fail (printf "storageClasses.%s asks for poolClass File, which agent.filePool does not provide; change it, or set storageClasses.%s.enabled=false" $name $name) }}
{{- end }}
{{- if and (dig "parameters" "diskType" "" $class) (dig "parameters" "poolClass" "" $class) }}
{{- fail (printf "storageClasses.%s has both diskType and poolClass; set one of them to null" $name) }}
{{- end }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: {{ quote $name }}
  labels:
    app.kubernetes.io/name: keelstone
  {{- if $class.default }}
  annotations:
    storageclass.kubernetes.io/is-default-class: "true"
  {{- end }}
provisioner: csi.keelstone.io
reclaimPolicy: {{ $class.reclaimPolicy | default "Delete" }}
volumeBindingMode: {{ $class.volumeBindingMode | default "WaitForFirstConsumer" }}
allowVolumeExpansion: {{ dig "allowVolumeExpansion" true $class }}
{{- with $class.mountOptions }}
mountOptions: {{ toJson . }}
{{- end }}
{{- with $class.parameters }}
parameters:
  {{- /* Helm reads numbers as floats, and would write a million as 1e+06. */}}
  {{- range $key, $value := . }}
  {{ $key }}: {{ ternary (int64 $value) $value (kindIs "float64" $value) | quote }}
  {{- end }}
{{- end }}
{{- end }}
{{- end }}
