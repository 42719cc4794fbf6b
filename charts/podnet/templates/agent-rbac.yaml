{{- $metadata := print (include "podnet.metadata" (list . "podnet-agent")) "\n" (include "podnet.keep" .) | indent 2 }}
apiVersion: v1
kind: ServiceAccount
metadata:
{{ $metadata }}
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
{{ $metadata }}
rules:
  - {apiGroups: [podnet.dev], resources: [nodenetworks], verbs: [list, watch]}
  - {apiGroups: [podnet.dev], resources: [nodenetworks/status], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
{{ $metadata }}
{{ include "podnet.binding" (list "ClusterRole" "podnet-agent") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
{{ $metadata }}
  namespace: kube-system
rules:
  # The peer table. RBAC cannot narrow a list by label.
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
{{ $metadata }}
  namespace: kube-system
{{ include "podnet.binding" (list "Role" "podnet-agent") }}
---
# RBAC cannot say "its own node". A pod's token names the node that the pod runs on, and this holds the agent to it,
# and Weave and Flannel too. Weave may create only its own ConfigMap, since a new one could pass for the peer table.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
{{ $metadata }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [podnet.dev]
        apiVersions: [v1alpha1]
        resources: [nodenetworks, nodenetworks/status]
        operations: [CREATE, UPDATE, DELETE]
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes/status], operations: [UPDATE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [CREATE]}
  matchConditions:
    - name: runs-on-every-node
      expression: >-
        request.userInfo.username in ['system:serviceaccount:kube-system:podnet-agent',
        'system:serviceaccount:kube-system:podnet-weave', 'system:serviceaccount:kube-system:podnet-flannel']
  validations:
    - expression: request.resource.resource != 'configmaps' || object.metadata.?name.orValue('') == 'weave-net'
      message: Weave may create only the ConfigMap weave-net
      reason: Forbidden
    - expression: >-
        request.resource.resource != 'nodes' || object.metadata.?labels.orValue({}) == oldObject.metadata.?labels.orValue({})
      message: a pod of podnet may not change a Node's labels
      reason: Forbidden
    - expression: >-
        request.resource.resource == 'configmaps' ||
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [request.name]
      message: a pod of podnet may write only its own node's status
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
{{ $metadata }}
spec:
  policyName: podnet-agent
  validationActions: [Deny]
