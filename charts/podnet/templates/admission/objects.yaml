{{- if include "podnet.confined" . }}
# Where RBAC cannot name podnet's own objects, or say what may be in them.
{{ include "podnet.policy" (list . "podnet-operator-objects") }}
  failurePolicy: Fail
  matchConstraints:
    # This leaves cluster-scoped objects in.
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: kube-system}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [CREATE, UPDATE, DELETE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [DELETE]}
      - {apiGroups: [coordination.k8s.io], apiVersions: [v1], resources: [leases], operations: [CREATE]}
      - apiGroups: [rbac.authorization.k8s.io]
        apiVersions: [v1]
        resources: [clusterrolebindings, rolebindings]
        operations: [CREATE, UPDATE]
      - apiGroups: [apiextensions.k8s.io]
        apiVersions: [v1]
        resources: [customresourcedefinitions]
        resourceNames: [networkconfigs.podnet.dev, nodenetworks.podnet.dev]
        operations: [CREATE, UPDATE]
  variables:
    {{- include "podnet.requestVariables" . | nindent 4 }}
    - {name: fields, expression: "variables.it.spec.versions[0].schema.openAPIV3Schema.properties.spec"}
  validations:
    - expression: >-
        variables.resource != 'configmaps' ||
        variables.name.matches('^podnet-(state|state-copy|saved-node|peers|peers-[0-9]+)$') ||
        request.operation == 'DELETE' && variables.name == 'weave-net' ||
        request.operation == 'UPDATE' && variables.name in ['kube-proxy', 'kubeadm-config']
      message: podnet may write only its own ConfigMaps
      reason: Forbidden
    - expression: >-
        variables.resource != 'pods' || variables.name in ['podnet-probe-control', 'podnet-probe-canary'] ||
        variables.name.matches('^(podnet-agent|podnet-mtu|podnet-policy|podnet-flannel|weave-net)-[a-z0-9]{5}$')
      message: podnet may delete only the pods that it runs
      reason: Forbidden
    - expression: variables.resource != 'leases' || variables.name == 'podnet-operator'
      message: podnet may create only its own Lease
      reason: Forbidden
    # Another account would have the operator's rights without these policies. The agent reads what the policy engine does.
    - expression: >-
        !variables.resource.endsWith('bindings') || variables.it.roleRef.name == variables.name &&
        variables.it.?subjects.orValue([]).all(subject, subject.kind == 'ServiceAccount' &&
        (subject.name == variables.name || variables.name == 'podnet-policy' && subject.name == 'podnet-agent') &&
        subject['namespace'] == 'kube-system')
      message: podnet may bind an addon's role only to that addon's account
      reason: Forbidden
    # A webhook or a default could make the spec ask for something that no user wrote.
    - expression: >-
        variables.resource != 'customresourcedefinitions' ||
        variables.it.spec.?conversion.?strategy.orValue('None') == 'None' && size(variables.it.spec.versions) == 1 &&
        variables.it.spec.versions[0].name == 'v1alpha1' && variables.it.spec.versions[0].served &&
        (variables.name == 'nodenetworks.podnet.dev' || variables.it.spec.names.kind == 'NetworkConfig' &&
        [variables.fields, variables.fields.properties.agent.properties.image,
        variables.fields.properties.addon.properties.adopt, variables.fields.properties.addon.properties.builtin,
        variables.fields.properties.addon.properties.builtin.properties.policyImage].all(field, !has(field.default)) &&
        variables.fields.properties.agent.default == {} &&
        variables.fields.properties.addon.default == {'type': 'Builtin'} &&
        variables.fields.properties.addon.properties.type.default == 'Builtin' &&
        variables.fields.properties.migration.default.kubeProxy == 'Unmanaged' &&
        variables.fields.properties.migration.properties.kubeProxy.default == 'Unmanaged')
      message: podnet may not change how its kinds are served, or the defaults that grant it work
      reason: Forbidden
---
{{ include "podnet.policyBinding" (list . "podnet-operator-objects") }}
{{- end }}
