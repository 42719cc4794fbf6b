apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "podnet.metadata" (list . "podnet-operator") | nindent 2 }}
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "podnet.metadata" (list . "podnet-operator") | nindent 2 }}
rules:
  # The config is read, and only its status written.
  - {apiGroups: [podnet.dev], resources: [networkconfigs], verbs: [get, list, watch]}
  - {apiGroups: [podnet.dev], resources: [networkconfigs/status], verbs: [patch]}
  - {apiGroups: [podnet.dev], resources: [nodenetworks], verbs: [get, list, watch, create, update, delete]}
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list, watch]}
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [networkconfigs.podnet.dev, nodenetworks.podnet.dev]
    verbs: [create, patch]
  # The subnet annotation, podnet's labels, taints and cordons, and NetworkUnavailable.
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch, patch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  # Workloads are evicted, never deleted.
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  # A replica is marked as not ready just before its eviction, so that Services stop sending to it.
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  {{- if dig "rollout" false (.Values.workloads | default dict) }}
  - {apiGroups: [apps], resources: [deployments], verbs: [patch]}
  {{- end }}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
  # What the checks read.
  - {apiGroups: [""], resources: [pods, services, replicationcontrollers, resourcequotas], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [daemonsets, deployments, replicasets, statefulsets], verbs: [list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [servicecidrs, networkpolicies], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
    verbs: [list, watch]
  # What the scan before a migration reads, beyond the role `view`: Kubernetes' other kinds that can name an address.
  - {apiGroups: [""], resources: [persistentvolumes, podtemplates], verbs: [list]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses, volumeattributesclasses], verbs: [list]}
  - {apiGroups: [networking.k8s.io], resources: [ingressclasses], verbs: [list]}
  - apiGroups: [admissionregistration.k8s.io]
    resources:
      - validatingadmissionpolicies
      - validatingadmissionpolicybindings
      - mutatingadmissionpolicies
      - mutatingadmissionpolicybindings
    verbs: [list]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, devicetaintrules, resourceclaims, resourceclaimtemplates, resourceslices]
    verbs: [list]
  # The addons' RBAC. The operator can grant only what it holds, so it also has their right to read.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles, clusterrolebindings]
    resourceNames: [podnet-weave, podnet-flannel, podnet-policy]
    verbs: [create, patch, delete]
  - {apiGroups: [""], resources: [namespaces, nodes, pods], verbs: [get, list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [get]}
  - apiGroups: [policy.networking.k8s.io]
    resources: [adminnetworkpolicies, baselineadminnetworkpolicies, clusternetworkpolicies]
    verbs: [list, watch]
  # Adopting Flannel, in any namespace.
  - {apiGroups: [apps], resources: [daemonsets], resourceNames: [kube-flannel-ds, kube-flannel], verbs: [delete]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [kube-flannel-cfg], verbs: [list, watch]}
  # Tracking Calico, and moving its pools.
  - {apiGroups: [""], resources: [configmaps], resourceNames: [calico-config, cni-config], verbs: [list, watch]}
  - apiGroups: [crd.projectcalico.org]
    resources: [networkpolicies, globalnetworkpolicies, networksets, globalnetworksets, bgppeers]
    verbs: [list, watch]
  - {apiGroups: [crd.projectcalico.org], resources: [bgpconfigurations, bgpfilters, felixconfigurations, hostendpoints], verbs: [list]}
  - {apiGroups: [crd.projectcalico.org], resources: [ipamblocks, blockaffinities], verbs: [list, watch, delete]}
  - {apiGroups: [crd.projectcalico.org], resources: [ippools], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [projectcalico.org], resources: [ippools], verbs: [create, patch, delete]}
  {{- $recreate := dig "recreateNodes" nil (.Values.flannel | default dict) }}
  {{- if kindIs "bool" $recreate | ternary $recreate (eq (dig "addon" "type" "" (.Values.networkConfig.spec | default dict)) "Flannel") }}
  - {apiGroups: [""], resources: [nodes], verbs: [create, delete]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "podnet.metadata" (list . "podnet-operator") | nindent 2 }}
{{ include "podnet.binding" (list "ClusterRole" "podnet-operator") }}
---
# Before a migration, the operator searches the cluster for what depends on either range. This role reads no Secret.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "podnet.metadata" (list . "podnet-operator-view") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
subjects: [{kind: ServiceAccount, name: podnet-operator, namespace: kube-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "podnet.metadata" (list . "podnet-operator") | nindent 2 }}
  namespace: kube-system
rules:
  # The state and the peer table, whose shards have no fixed names. A move to Calico ends by deleting the table.
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, update, delete]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [daemonsets], resourceNames: [podnet-agent, podnet-mtu], verbs: [create, patch, delete]}
  # A Node between its deletion and its re-creation.
  - {apiGroups: [""], resources: [configmaps], resourceNames: [podnet-saved-node], verbs: [patch]}
  # Weave, Flannel and the policy engine.
  - {apiGroups: [apps], resources: [daemonsets], resourceNames: [weave-net, podnet-flannel, podnet-policy], verbs: [create, patch, delete]}
  - {apiGroups: [""], resources: [serviceaccounts], resourceNames: [podnet-weave, podnet-flannel, podnet-policy], verbs: [create, patch, delete]}
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings]
    resourceNames: [podnet-weave, podnet-flannel]
    verbs: [create, patch, delete]
  # Used only with spec.migration.kubeProxy: Managed.
  - {apiGroups: [""], resources: [configmaps], resourceNames: [kube-proxy, kubeadm-config], verbs: [patch]}
  - {apiGroups: [apps], resources: [daemonsets], resourceNames: [kube-proxy], verbs: [patch]}
  # Probe pods, and agent pods during a rollout.
  - {apiGroups: [""], resources: [pods], verbs: [create, delete]}
  - apiGroups: [""]
    resources: [pods/exec]
    resourceNames: [podnet-probe-control, podnet-probe-canary]
    verbs: [get, create]
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [podnet-operator], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "podnet.metadata" (list . "podnet-operator") | nindent 2 }}
  namespace: kube-system
{{ include "podnet.binding" (list "Role" "podnet-operator") }}
