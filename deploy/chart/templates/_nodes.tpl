{{- /*
Selectors as a pod's node affinity. A template returns only text, so each of these gives JSON: a list of terms, of
which a node must meet one, each a list of requirements. [[]] is every node, and [] is none.
*/ -}}

{{/* ANDs a list of term lists: A, B and C, D give AC, AD, BC, BD. */}}
{{- define "keelstone.allOf" -}}
{{- $product := list (list) -}}
{{- range $factor := . -}}
  {{- if gt (mul (len $product) (len $factor)) 1024 -}}
    {{- fail "the selectors in storageConfig and components multiply out to more than 1024 terms; use fewer" -}}
  {{- end -}}
  {{- $next := list -}}
  {{- range $left := $product -}}
    {{- range $factor }}{{ $next = append $next (concat $left . | default list) }}{{ end -}}
  {{- end -}}
  {{- $product = $next -}}
{{- end -}}
{{- toJson $product -}}
{{- end }}

{{/* Takes the StorageConfig's named selectors, a selector, and the name of the value that holds it. */}}
{{- define "keelstone.terms" -}}
{{- $named := index . 0 | default dict -}}
{{- $selector := index . 1 | default dict -}}
{{- $factors := list -}}
{{- if hasKey $selector "ref" -}}
  {{- if not (hasKey $named $selector.ref) -}}
    {{- fail (printf "%s.ref: storageConfig.selectors has no selector %q" (index . 2) $selector.ref) -}}
  {{- end -}}
  {{- $factors = append $factors (include "keelstone.terms" (list dict (get $named $selector.ref) "") | fromJsonArray) -}}
{{- end -}}
{{- range $key, $value := $selector.matchLabels -}}
  {{- $factors = append $factors (list (list (dict "key" $key "operator" "In" "values" (list $value)))) -}}
{{- end -}}
{{- with $selector.nodeSelectorTerms -}}
  {{- $terms := list -}}
  {{- range . -}}
    {{- $term := .matchExpressions | default list -}}
    {{- range .matchFields }}{{ $term = append $term (merge (dict "isField" true) .) }}{{ end -}}
    {{- /* To Kubernetes, an empty term matches nothing. */ -}}
    {{- if $term }}{{ $terms = append $terms $term }}{{ end -}}
  {{- end -}}
  {{- $factors = append $factors $terms -}}
{{- end -}}
{{- include "keelstone.allOf" $factors -}}
{{- end }}

{{/* The nodes that meet none of the terms: those that fail some requirement of each. */}}
{{- define "keelstone.noneOf" -}}
{{- $opposites := dict "In" "NotIn" "NotIn" "In" "Exists" "DoesNotExist" "DoesNotExist" "Exists" -}}
{{- $factors := list -}}
{{- range $term := . -}}
  {{- $ways := list -}}
  {{- range $term -}}
    {{- if hasKey $opposites .operator -}}
      {{- $ways = append $ways (list (merge (dict "operator" (get $opposites .operator)) .)) -}}
    {{- else -}}
      {{- $isAbove := eq .operator "Gt" -}}
      {{- $bound := add (atoi (first .values)) (ternary 1 -1 $isAbove) -}}
      {{- $other := dict "key" .key "operator" (ternary "Lt" "Gt" $isAbove) "values" (list (toString $bound)) -}}
      {{- /* No label is negative, and Kubernetes refuses such a bound. */ -}}
      {{- if lt $bound 0 }}{{ $other = dict "key" .key "operator" "Exists" }}{{ end -}}
      {{- $ways = concat $ways (list (list $other) (list (dict "key" .key "operator" "DoesNotExist"))) -}}
    {{- end -}}
  {{- end -}}
  {{- $factors = append $factors $ways -}}
{{- end -}}
{{- include "keelstone.allOf" $factors -}}
{{- end }}

{{/* A component's nodeSelectorTerms, or [] if it may run anywhere. Takes the root and the component's name. */}}
{{- define "keelstone.nodeSelectorTerms" -}}
{{- $values := (index . 0).Values -}}
{{- $name := index . 1 -}}
{{- $config := $values.storageConfig | default dict -}}
{{- $allowed := include "keelstone.terms" (list $config.selectors $config.storageNodes "storageConfig.storageNodes") | fromJsonArray -}}
{{- if hasKey ($config.arbiter | default dict) "nodes" -}}
  {{- $arbiter := include "keelstone.terms" (list $config.selectors $config.arbiter.nodes "storageConfig.arbiter.nodes") | fromJsonArray -}}
  {{- if eq $name "agent" -}}
    {{- $allowed = include "keelstone.allOf" (list $allowed (include "keelstone.noneOf" $arbiter | fromJsonArray)) | fromJsonArray -}}
  {{- else if not (has (list) $allowed) -}}
    {{- $allowed = concat $allowed $arbiter -}}
  {{- end -}}
{{- end -}}
{{- $field := printf "components.%s.nodes" $name -}}
{{- $own := include "keelstone.terms" (list $config.selectors (get $values.components $name).nodes $field) | fromJsonArray -}}
{{- $all := include "keelstone.allOf" (list $allowed $own) | fromJsonArray -}}
{{- if not $all -}}
  {{- fail (printf "storageConfig.storageNodes, storageConfig.arbiter.nodes and %s leave no node for %s" $field $name) -}}
{{- end -}}
{{- $terms := list -}}
{{- if not (has (list) $all) -}}
  {{- range $all -}}
    {{- $term := dict -}}
    {{- range . -}}
      {{- $list := ternary "matchFields" "matchExpressions" (hasKey . "isField") -}}
      {{- $_ := set $term $list (append (get $term $list | default list) (omit . "isField")) -}}
    {{- end -}}
    {{- $terms = append $terms $term -}}
  {{- end -}}
{{- end -}}
{{- toJson $terms -}}
{{- end }}
