{{- /*
Helm refuses an ordinary object whose CRD comes with the same release, so there it is a hook. It then stays one, since
a rollback between the two forms would delete it. Helm never removes a hook, so without the value its spec is emptied.
*/ -}}
{{- $spec := .Values.storageConfig | default dict -}}
{{- $_ := include "keelstone.terms" (list $spec.selectors ($spec.defaults).nodes "storageConfig.defaults.nodes") -}}
{{- $isKnown := .Capabilities.APIVersions.Has "keelstone.io/v1alpha1/StorageConfig" -}}
{{- $policy := "" -}}
{{- if $isKnown -}}
  {{- $policy = lookup "keelstone.io/v1alpha1" "StorageConfig" "" "default" | dig "metadata" "annotations" "helm.sh/hook-delete-policy" "" -}}
{{- else if and $spec .Values.crds.enabled -}}
  {{- /* Helm 4 applies a hook in place, which keeps the status. Helm 3 can only create one. */ -}}
  {{- $policy = ternary "before-hook-creation" "hook-failed" (hasPrefix "v3." .Capabilities.HelmVersion.Version) -}}
{{- end -}}
{{- if or $spec $policy -}}
apiVersion: keelstone.io/v1alpha1
kind: StorageConfig
metadata:
  name: default
  labels:
    app.kubernetes.io/name: keelstone
  {{- with $policy }}
  annotations:
    helm.sh/hook: post-install,post-upgrade,post-rollback
    helm.sh/hook-delete-policy: {{ . }}
  {{- end }}
spec:
  {{- toYaml $spec | nindent 2 }}
{{- end }}
