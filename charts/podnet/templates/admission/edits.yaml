{{- if include "podnet.confined" . }}
# Of the objects that belong to others, the operator changes only the fields that its work needs.
{{ include "podnet.policy" (list . "podnet-operator-edits") }}
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes, nodes/status, pods/status], operations: [UPDATE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [configmaps], resourceNames: [kube-proxy, kubeadm-config], operations: [UPDATE]}
      - {apiGroups: [apps], apiVersions: [v1], resources: [daemonsets], resourceNames: [kube-proxy], operations: [UPDATE]}
      - {apiGroups: [apps], apiVersions: [v1], resources: [deployments], operations: [UPDATE]}
  variables:
    {{- include "podnet.requestVariables" . | nindent 4 }}
    # Whoever may create a Node again may give it anything.
    - name: recreatesNodes
      expression: variables.resource == 'nodes' && authorizer.group('').resource('nodes').check('create').allowed()
    - name: conditions
      expression: "[variables.it.?status.?conditions.orValue([]), variables.old.?status.?conditions.orValue([])]"
    - name: taints
      expression: "[variables.it.spec.?taints.orValue([]), variables.old.spec.?taints.orValue([])]"
  validations:
    # An owner that does not exist would have the object collected as garbage.
    - expression: >-
        variables.it.metadata.?ownerReferences == variables.old.metadata.?ownerReferences &&
        variables.it.metadata.?finalizers == variables.old.metadata.?finalizers &&
        {{- include "podnet.unchanged" (list "metadata.labels" "variables.resource == 'nodes' && key in ['podnet.dev/addon', 'podnet.dev/pool', 'node.kubernetes.io/exclude-from-external-load-balancers']") | nindent 8 }} &&
        {{- include "podnet.unchanged" (list "metadata.annotations" "key.startsWith('podnet.dev/') || key == 'deprecated.daemonset.template.generation'") | nindent 8 }} ||
        variables.recreatesNodes
      message: podnet may change only its own labels and annotations
      reason: Forbidden
    - expression: >-
        variables.resource != 'nodes' ||
        {{- include "podnet.unchanged" (list "spec" "key in ['taints', 'unschedulable', 'podCIDR', 'podCIDRs']") | nindent 8 }} &&
        variables.taints[0].all(taint, taint in variables.taints[1] || taint.key.startsWith('podnet.dev/') && taint.effect != 'NoExecute') &&
        variables.taints[1].all(taint, taint in variables.taints[0] || taint.key.startsWith('podnet.dev/')) ||
        variables.recreatesNodes
      message: podnet may change only its own taints, the cordon and an unset podCIDR of a Node
      reason: Forbidden
    - expression: >-
        request.?subResource.orValue('') != 'status' ||
        {{- include "podnet.unchanged" (list "status" "key == 'conditions'") | nindent 8 }} &&
        variables.conditions[1].all(was, variables.conditions[0].exists(now, now.type == was.type)) &&
        variables.conditions[0].all(now, now in variables.conditions[1] ||
        (variables.resource == 'nodes' ? now.type == 'NetworkUnavailable' : now.type == 'Ready' && now.status == 'False'))
      message: of a status, podnet may only set a Node's NetworkUnavailable and mark a pod as not ready
      reason: Forbidden
    - expression: >-
        !(variables.resource in ['daemonsets', 'deployments']) ||
        {{- include "podnet.unchanged" (list "spec" "key in ['template', 'minReadySeconds']") | nindent 8 }} &&
        {{- include "podnet.unchanged" (list "spec.template.metadata.annotations" "key == 'podnet.dev/restarted-for'") | nindent 8 }} &&
        variables.it.spec.template.metadata.?labels == variables.old.spec.template.metadata.?labels &&
        variables.it.spec.template.spec == variables.old.spec.template.spec
      message: podnet may only restart another's workload
      reason: Forbidden
    - expression: >-
        variables.resource != 'configmaps' || variables.it.?binaryData == variables.old.?binaryData &&
        variables.it.?immutable == variables.old.?immutable &&
        {{- include "podnet.unchanged" (list "data" "key == (variables.name == 'kube-proxy' ? 'config.conf' : 'ClusterConfiguration')") | nindent 8 }}
      message: podnet may change only the file that names the pod range
      reason: Forbidden
    - expression: >-
        variables.resource != 'configmaps' || variables.name != 'kube-proxy' ||
        variables.it.data['config.conf'].split('\n').filter(line, !line.matches('^clusterCIDR: "?[0-9a-fA-F.:/, ]*"?$')) ==
        variables.old.data['config.conf'].split('\n').filter(line, !line.startsWith('clusterCIDR:'))
      message: podnet may change only kube-proxy's clusterCIDR
      reason: Forbidden
---
{{ include "podnet.policyBinding" (list . "podnet-operator-edits") }}
{{- end }}
