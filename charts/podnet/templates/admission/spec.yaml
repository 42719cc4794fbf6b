{{- if include "podnet.confined" . }}
# The work that the operator may do only when the NetworkConfig asks for it.
{{ include "podnet.policy" (list . "podnet-operator-spec") }}
  paramKind: {apiVersion: podnet.dev/v1alpha1, kind: NetworkConfig}
  # The API server looks the parameter up before it looks at who asks. With Fail, a missing CRD would stop everyone's pods.
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], resourceNames: [podnet-probe-control, podnet-probe-canary], operations: [CREATE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [configmaps], resourceNames: [kube-proxy, kubeadm-config], operations: [UPDATE]}
      - {apiGroups: [apps], apiVersions: [v1], resources: [daemonsets], operations: [CREATE, UPDATE, DELETE]}
      - apiGroups: [crd.projectcalico.org, projectcalico.org]
        apiVersions: ["*"]
        resources: [ippools, ipamblocks, blockaffinities]
        operations: [CREATE, UPDATE, DELETE]
  variables:
    {{- include "podnet.requestVariables" . | nindent 4 }}
    {{- include "podnet.podVariables" . | nindent 4 }}
    - {name: spec, expression: dyn(params).spec}
    - {name: addon, expression: "variables.spec.?addon.?type.orValue('Builtin')"}
    - {name: managesProxy, expression: "variables.spec.?migration.?kubeProxy.orValue('') == 'Managed'"}
    - name: images
      expression: >-
        [{{ include "podnet.image" . | quote }}, string(variables.spec.?agent.?image.orValue(''))] + (variables.name != 'podnet-policy' ? [] :
        ['registry.k8s.io/networking/kube-network-policies:v1.1.1', string(variables.spec.?addon.?builtin.?policyImage.orValue(''))])
    # A paused rollout keeps these.
    - name: oldContainers
      expression: >-
        variables.old.?spec.?template.?spec.?containers.orValue([]) + variables.old.?spec.?template.?spec.?initContainers.orValue([])
  validations:
    - expression: >-
        !variables.startsPods || variables.isAddon || variables.containers.all(c,
        c.image in variables.images || variables.oldContainers.exists(old, old.image == c.image))
      message: >-
        podnet may run only the images that its chart and the spec name. Resume a paused spec.rollout; or if a webhook
        rewrites images, set the chart's operator.confined to false
      reason: Forbidden
    # What podnet runs already, it also runs during a move to another addon, and then removes.
    - expression: >-
        variables.resource != 'daemonsets' || !(variables.name in ['weave-net', 'podnet-flannel', 'kube-flannel', 'kube-flannel-ds']) ||
        variables.addon == (variables.name == 'weave-net' ? 'Weave' : 'Flannel') || variables.spec.?addon.?adopt.orValue(false) ||
        variables.old.?metadata.?labels[?'app.kubernetes.io/part-of'].orValue('') == 'podnet'
      message: podnet may run Weave or Flannel only if spec.addon.type names it, or spec.addon.adopt is true
      reason: Forbidden
    # What podnet has changed, it may put back after the spec was reverted.
    - expression: >-
        variables.managesProxy || !(variables.name in ['kube-proxy', 'kubeadm-config']) ||
        variables.resource == 'daemonsets' && variables.old.metadata.?annotations[?'podnet.dev/original'].hasValue() ||
        variables.resource == 'configmaps' && variables.name == 'kube-proxy' &&
        variables.old.data[?'config.conf'].orValue('').contains('clusterCIDR: ""') &&
        variables.old.metadata.?managedFields.orValue([]).exists(entry, entry.?manager.orValue('') == 'podnet')
      message: podnet may change kube-proxy and kubeadm's record only if spec.migration.kubeProxy is Managed
      reason: Forbidden
    - expression: "!request.resource.group.endsWith('projectcalico.org') || variables.addon == 'Calico'"
      message: podnet may change Calico's pools only if spec.addon.type is Calico
      reason: Forbidden
---
{{ include "podnet.policyBinding" (list . "podnet-operator-spec") }}
  paramRef: {name: cluster, parameterNotFoundAction: Allow}
{{- end }}
