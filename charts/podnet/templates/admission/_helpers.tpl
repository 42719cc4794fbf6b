{{/* Not empty unless the operator's admission policies are turned off. */}}
{{- define "podnet.confined" -}}
{{- if dig "confined" true .Values.operator }}true{{ end }}
{{- end }}

{{/* The start of a policy that judges only the operator, up to the rest of its spec. Takes the root context and a name. */}}
{{- define "podnet.policy" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "podnet.metadata" . | nindent 2 }}
spec:
  matchConditions:
    - name: operator
      expression: request.userInfo.username == 'system:serviceaccount:kube-system:podnet-operator'
{{- end }}

{{/* Its binding. Takes the same. */}}
{{- define "podnet.policyBinding" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "podnet.metadata" . | nindent 2 }}
spec:
  policyName: {{ index . 1 }}
  validationActions: [Deny]
{{- end }}

{{/* The variables that each begins with. `it` is the object that is written or deleted. */}}
{{- define "podnet.requestVariables" -}}
- {name: it, expression: "dyn(object != null ? object : oldObject)"}
- {name: old, expression: "dyn(oldObject != null ? dyn(oldObject) : dyn({}))"}
- {name: name, expression: variables.it.metadata.name}
- {name: resource, expression: request.resource.resource}
{{- end }}

{{/* The variables of a DaemonSet or a pod that is written. */}}
{{- define "podnet.podVariables" -}}
- name: startsPods
  expression: >-
    variables.resource in ['daemonsets', 'pods'] && request.operation != 'DELETE' && variables.name != 'kube-proxy'
- name: pod
  expression: "variables.resource == 'pods' ? variables.it.spec : variables.it.spec.template.spec"
- name: containers
  expression: variables.pod.containers + variables.pod.?initContainers.orValue([])
- name: isAddon
  expression: variables.resource == 'daemonsets' && variables.name in ['weave-net', 'podnet-flannel']
{{- end }}

{{/* Whether an update leaves a map as it was. Takes the map's path, and a test of `key` for the keys that may change. */}}
{{- define "podnet.unchanged" -}}
{{- $path := index . 0 | replace "." ".?" -}}
[[variables.it.?{{ $path }}.orValue({}), variables.old.?{{ $path }}.orValue({})]].all(pair,
  pair.all(side, side.all(key, {{ index . 1 }} || pair[0][?key] == pair[1][?key])))
{{- end }}
