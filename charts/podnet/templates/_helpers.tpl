{{/* The metadata of a cluster-scoped object. Takes the root context and a name. */}}
{{- define "podnet.metadata" -}}
{{- $root := index . 0 -}}
name: {{ index . 1 }}
labels:
  app.kubernetes.io/name: {{ index . 1 }}
  app.kubernetes.io/part-of: podnet
  app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
{{- end }}

{{/* The agent outlives the release, so neither Helm, Argo CD nor Flux may delete what it needs. */}}
{{- define "podnet.keep" -}}
annotations:
  helm.sh/resource-policy: keep
  argocd.argoproj.io/sync-options: Prune=false,Delete=false
  kustomize.toolkit.fluxcd.io/prune: disabled
{{- end }}

{{/* Binds a Role or ClusterRole to the ServiceAccount of the same name. Takes the kind and the name. */}}
{{- define "podnet.binding" -}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ index . 0 }}, name: {{ index . 1 }}}
subjects:
  - {kind: ServiceAccount, name: {{ index . 1 }}, namespace: kube-system}
{{- end }}

{{/* Not empty when the metrics are served on the node's address. */}}
{{- define "podnet.exposed" -}}
{{- if or .Values.metrics.expose .Values.metrics.serviceMonitor.enabled }}true{{ end }}
{{- end }}

{{/* podnet.metadata with more labels. Takes the root context, a name and the labels. */}}
{{- define "podnet.labelled" -}}
{{- merge (include "podnet.metadata" . | fromYaml) (dict "labels" (index . 2 | default dict)) | toYaml }}
{{- end }}

{{/* podnet's image. A tag such as 20270101 arrives as a number. */}}
{{- define "podnet.image" -}}
{{ .Values.image.repository }}:{{ kindIs "string" .Values.image.tag | ternary .Values.image.tag (int64 .Values.image.tag | toString) }}
{{- end }}
