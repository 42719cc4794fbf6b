# Generated from charts/podnet by charts/render. After applying it, apply a NetworkConfig.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    podnet.dev/schema-revision: "8"
  name: networkconfigs.podnet.dev
spec:
  group: podnet.dev
  names:
    categories:
    - podnet
    kind: NetworkConfig
    plural: networkconfigs
    singular: networkconfig
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.applied.cidrs
      name: Ranges
      type: string
    - jsonPath: .status.applied.addon
      name: Addon
      type: string
    - jsonPath: .status.nodes.total
      name: Nodes
      type: integer
    - jsonPath: .status.nodes.ready
      name: Nodes-Ready
      type: integer
    - jsonPath: .status.migration.phase
      name: Migration
      type: string
    - jsonPath: .status.mtu
      name: MTU
      priority: 1
      type: integer
    - jsonPath: .status.migration.plan
      name: Plan
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: "The cluster's pod network: its range, the addon that carries it, and how changes roll out."
        properties:
          spec:
            description: The pod network that the cluster should have.
            properties:
              addon:
                default:
                  type: Builtin
                description: What carries pod traffic, and on which nodes.
                properties:
                  adopt:
                    description: Take over an install of Weave or Flannel that podnet did not make, keeping its settings. Its range is then what is applied.
                    type: boolean
                  builtin:
                    description: Settings of the Builtin addon.
                    nullable: true
                    properties:
                      backend:
                        default: VXLAN
                        description: VXLAN tunnels over UDP 4789. HostGateway routes directly, and needs all nodes on one link. A change waits for approval.
                        enum:
                        - VXLAN
                        - HostGateway
                        type: string
                      networkPolicy:
                        description: Whether NetworkPolicies are enforced. Unset, the cluster's first one starts the engine, unless another engine runs.
                        nullable: true
                        type: boolean
                      policyImage:
                        description: The image of the engine, kube-network-policies. Unset, it is registry.k8s.io/networking/kube-network-policies:v1.1.1.
                        maxLength: 512
                        nullable: true
                        pattern: ^\S+$
                        type: string
                    type: object
                  cni:
                    description: Where the hosts keep CNI files. Unset, podnet goes by containerd's config.
                    nullable: true
                    properties:
                      binDir:
                        description: The plugins' directory, as an absolute path without spaces or `..`. It is /opt/cni/bin on most hosts.
                        maxLength: 96
                        nullable: true
                        pattern: ^(/[.]?[A-Za-z0-9_@+-][A-Za-z0-9._@+-]*)+/?$
                        type: string
                        x-kubernetes-validations:
                        - messageExpression: "'\"%s\" is no plain directory: give an absolute path without spaces or .., such as /opt/cni/bin'.format([self])"
                          rule: self.matches('^(/[.]?[A-Za-z0-9_@+-][A-Za-z0-9._@+-]*)+/?$')
                      confDir:
                        description: The configs' directory, as an absolute path without spaces or `..`. It is /etc/cni/net.d on most hosts.
                        maxLength: 96
                        nullable: true
                        pattern: ^(/[.]?[A-Za-z0-9_@+-][A-Za-z0-9._@+-]*)+/?$
                        type: string
                        x-kubernetes-validations:
                        - messageExpression: "'\"%s\" is no plain directory: give an absolute path without spaces or .., such as /opt/cni/bin'.format([self])"
                          rule: self.matches('^(/[.]?[A-Za-z0-9_@+-][A-Za-z0-9._@+-]*)+/?$')
                    type: object
                  external:
                    description: An addon that podnet does not know. The type External needs it.
                    nullable: true
                    properties:
                      daemonSet:
                        description: The DaemonSet that runs the addon on each node, on the host network.
                        properties:
                          name:
                            description: Its name.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                          namespace:
                            description: Its namespace.
                            maxLength: 63
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        - namespace
                        type: object
                    required:
                    - daemonSet
                    type: object
                  flannel:
                    description: Settings of Flannel. Unset fields take an adopted install's values.
                    nullable: true
                    properties:
                      backend:
                        description: Flannel's vxlan or host-gw. Unset, it is VXLAN. Fixed once applied.
                        enum:
                        - VXLAN
                        - HostGateway
                        - null
                        nullable: true
                        type: string
                      image:
                        description: flanneld's image. Unset, it is ghcr.io/flannel-io/flannel:v0.28.9.
                        maxLength: 512
                        nullable: true
                        pattern: ^\S+$
                        type: string
                      migrateBy:
                        default: Recreation
                        description: Recreation deletes and creates each Node object. Replacement waits for you to replace the machines.
                        enum:
                        - Recreation
                        - Replacement
                        type: string
                      nodeAllocator:
                        default: ControllerManager
                        description: Who gives a new Node its podCIDR. There must be only one, and a move to a new range needs Podnet.
                        enum:
                        - ControllerManager
                        - Podnet
                        type: string
                      pluginImage:
                        description: The CNI plugin's image. Unset, it is ghcr.io/flannel-io/flannel-cni-plugin:v1.9.1-flannel3.
                        maxLength: 512
                        nullable: true
                        pattern: ^\S+$
                        type: string
                    type: object
                  imagePullSecrets:
                    description: Secrets in kube-system for pulling the addon's images.
                    items:
                      description: A Secret in kube-system.
                      properties:
                        name:
                          description: The Secret's name.
                          type: string
                      required:
                      - name
                      type: object
                    type: array
                  mtu:
                    description: MTU of pod interfaces. Unset, Builtin uses the most that each node's link carries; a change reaches its running pods. Fixed once Weave is applied. Not for Flannel, Calico or External.
                    maximum: 65000
                    minimum: 576
                    nullable: true
                    type: integer
                  nodeSelector:
                    additionalProperties:
                      pattern: ^$|^[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                      type: string
                    description: Only Linux nodes with all these labels get the pod network. The rest count as excluded.
                    maxProperties: 32
                    type: object
                  tolerations:
                    description: Taints that the addon tolerates; nodes with others count as excluded. Empty tolerates all.
                    items:
                      description: A taint that the addon's pods put up with.
                      properties:
                        effect:
                          description: NoSchedule, PreferNoSchedule or NoExecute. Empty matches all three.
                          pattern: ^(NoSchedule|PreferNoSchedule|NoExecute)?$
                          type: string
                        key:
                          description: The taint's key. Empty, with the operator Exists, matches every key.
                          type: string
                        operator:
                          default: Equal
                          description: Equal compares the value; Exists matches any value.
                          enum:
                          - Equal
                          - Exists
                          type: string
                        value:
                          description: The taint's value.
                          type: string
                      type: object
                    maxItems: 64
                    type: array
                  type:
                    default: Builtin
                    description: Which addon carries pod traffic. You install Calico, whose pools podnet moves, and an External one.
                    enum:
                    - Builtin
                    - Weave
                    - Flannel
                    - Calico
                    - External
                    type: string
                  weave:
                    description: Settings of Weave Net. Unset fields take an adopted install's values.
                    nullable: true
                    properties:
                      fastDatapath:
                        description: Whether the kernel's Open vSwitch datapath carries the traffic. Unset, it does. Fixed once applied.
                        nullable: true
                        type: boolean
                      image:
                        description: The router's image. Unset, it is rajchaudhuri/weave-kube:2.9.0.
                        maxLength: 512
                        nullable: true
                        pattern: ^\S+$
                        type: string
                      networkPolicy:
                        description: Whether NetworkPolicies are enforced. Unset, they are. Fixed once applied.
                        nullable: true
                        type: boolean
                      passwordSecret:
                        description: The password that encrypts traffic between nodes. Fixed once applied.
                        nullable: true
                        properties:
                          key:
                            description: The key.
                            type: string
                          name:
                            description: The Secret's name.
                            type: string
                        required:
                        - key
                        - name
                        type: object
                      policyImage:
                        description: The policy controller's image. Unset, it is rajchaudhuri/weave-npc:2.9.0.
                        maxLength: 512
                        nullable: true
                        pattern: ^\S+$
                        type: string
                    type: object
                type: object
              agent:
                default: {}
                description: The podnet agent, which runs on every node.
                properties:
                  image:
                    description: The agent's image. Empty means the operator's own.
                    maxLength: 512
                    pattern: ^\S*$
                    type: string
                  resources:
                    description: Compute resources of the agent's container. Unset, it requests 10m of CPU and 32Mi of memory.
                    nullable: true
                    properties:
                      limits:
                        additionalProperties:
                          pattern: ^[0-9]+([.][0-9]+)?([numkMGTPE]|[KMGTPE]i|[eE][0-9]+)?$
                          x-kubernetes-int-or-string: true
                        description: The most the container may use, by resource name.
                        type: object
                      requests:
                        additionalProperties:
                          pattern: ^[0-9]+([.][0-9]+)?([numkMGTPE]|[KMGTPE]i|[eE][0-9]+)?$
                          x-kubernetes-int-or-string: true
                        description: What the scheduler sets aside, by resource name.
                        type: object
                    type: object
                type: object
              checks:
                default:
                  continuous: true
                description: How real traffic is tested, at rest and in a migration.
                properties:
                  continuous:
                    default: true
                    description: Each node keeps sending probes along the path that pods use, and is ready only while they arrive.
                    type: boolean
                  targets:
                    description: Your own services. A migration calls each from the old and the new range, and halts if one fails.
                    items:
                      description: A service inside or outside the cluster. Give either http or tcp.
                      properties:
                        http:
                          description: An http or https URL without credentials. It passes when a GET is answered with a status below 400.
                          maxLength: 512
                          nullable: true
                          type: string
                          x-kubernetes-validations:
                          - message: "it has a space or a character outside ASCII: remove it, or percent-encode it in a URL"
                            rule: self.matches(r'^[!-~]*$')
                          - message: "it is no URL: begin it with http:// or https://"
                            rule: "!self.matches(r'^[!-~]*$') || self.matches(r'^https?://')"
                          - message: "it holds credentials, which every reader of the config would see: remove them"
                            rule: "!self.matches(r'^https?://') || self.matches(r'^[a-z]+://[^/?#@]*([/?#]|$)')"
                          - message: "the host is neither a name nor an address: give IPv4 as four numbers up to 255 without leading zeros, and IPv6 in brackets"
                            rule: "!self.matches(r'^[a-z]+://[^/?#@]*([/?#]|$)') || self.matches(r'^[a-z]+://(([A-Za-z0-9_-]+[.])*[0-9_-]*[A-Za-z][A-Za-z0-9_-]*[.]?|((25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])[.]){3}(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])|\\[([0-9A-Fa-f]{1,4}(:[0-9A-Fa-f]{1,4}){7}|([0-9A-Fa-f]{1,4}(:[0-9A-Fa-f]{1,4}){0,6})?::([0-9A-Fa-f]{1,4}(:[0-9A-Fa-f]{1,4}){0,6})?)\\])([:/?#]|$)')"
                          - message: "the port is out of bounds: use 1 to 65535"
                            rule: "!self.matches(r'^[a-z]+://(([A-Za-z0-9_-]+[.])*[0-9_-]*[A-Za-z][A-Za-z0-9_-]*[.]?|((25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])[.]){3}(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])|\\[([0-9A-Fa-f]{1,4}(:[0-9A-Fa-f]{1,4}){7}|([0-9A-Fa-f]{1,4}(:[0-9A-Fa-f]{1,4}){0,6})?::([0-9A-Fa-f]{1,4}(:[0-9A-Fa-f]{1,4}){0,6})?)\\])([:/?#]|$)') || self.matches(r'^[a-z]+://(\\[[^/]*\\]|[^:/?#\\[]+)(:(6553[0-5]|655[0-2][0-9]|65[0-4][0-9]{2}|6[0-4][0-9]{3}|[1-5][0-9]{4}|[1-9][0-9]{0,3}))?([/?#]|$)')"
                          - message: "it has a quote or an angle bracket: percent-encode it"
                            rule: "!self.matches(r'^[a-z]+://(\\[[^/]*\\]|[^:/?#\\[]+)(:(6553[0-5]|655[0-2][0-9]|65[0-4][0-9]{2}|6[0-4][0-9]{3}|[1-5][0-9]{4}|[1-9][0-9]{0,3}))?([/?#]|$)') || self.matches(r'^[^<>`\"]*$')"
                        name:
                          description: "What the status calls it: letters, digits, dots, dashes and underscores."
                          maxLength: 63
                          pattern: ^[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                          type: string
                        tcp:
                          description: A host and a port, such as 10.20.0.7:5432 or `[fd00::7]:5432`. It passes when a connection opens.
                          maxLength: 260
                          nullable: true
                          type: string
                          x-kubernetes-validations:
                          - message: "it has a space or a character outside ASCII: remove it, or percent-encode it in a URL"
                            rule: self.matches(r'^[!-~]*$')
                          - message: "it has a scheme or a path: give only the host and the port, such as 10.20.0.7:5432"
                            rule: "!self.matches(r'^[!-~]*$') || self.matches(r'^[^/]*$')"
                          - message: "it has no port from 1 to 65535: add one, as in 10.20.0.7:5432"
                            rule: "!self.matches(r'^[^/]*$') || self.matches(r':(6553[0-5]|655[0-2][0-9]|65[0-4][0-9]{2}|6[0-4][0-9]{3}|[1-5][0-9]{4}|[1-9][0-9]{0,3})$')"
                          - message: "the host is neither a name nor an address: give IPv4 as four numbers up to 255 without leading zeros, and IPv6 in brackets"
                            rule: "!self.matches(r':(6553[0-5]|655[0-2][0-9]|65[0-4][0-9]{2}|6[0-4][0-9]{3}|[1-5][0-9]{4}|[1-9][0-9]{0,3})$') || self.matches(r'^(([A-Za-z0-9_-]+[.])*[0-9_-]*[A-Za-z][A-Za-z0-9_-]*[.]?|((25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])[.]){3}(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])|\\[([0-9A-Fa-f]{1,4}(:[0-9A-Fa-f]{1,4}){7}|([0-9A-Fa-f]{1,4}(:[0-9A-Fa-f]{1,4}){0,6})?::([0-9A-Fa-f]{1,4}(:[0-9A-Fa-f]{1,4}){0,6})?)\\]):[0-9]+$')"
                      required:
                      - name
                      type: object
                      x-kubernetes-validations:
                      - message: give exactly one of http and tcp
                        rule: has(self.http) != has(self.tcp)
                    maxItems: 32
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                type: object
              expectedNodes:
                description: The first Ready waits for this many ready nodes. A later scale-down does not undo it.
                maximum: 1000000
                minimum: 0
                nullable: true
                type: integer
              migration:
                default:
                  kubeProxy: Unmanaged
                  maxConcurrentNodes: 10%
                  paused: false
                  progressDeadlineSeconds: 600
                  restart: Evict
                description: Approval and pace of a move to another range.
                properties:
                  approval:
                    description: Your consent to one plan.
                    nullable: true
                    properties:
                      acceptedRisks:
                        description: "The Risk findings that you accept: a code, such as BarePod, or Code:Kind/namespace/name, or Code:Namespace/name."
                        items:
                          maxLength: 448
                          type: string
                        maxItems: 256
                        type: array
                      plan:
                        description: Nothing moves until this equals status.migration.plan. `podnet plan` prints it too.
                        maxLength: 64
                        type: string
                    type: object
                  kubeProxy:
                    default: Unmanaged
                    description: Managed lets podnet edit and restart a kubeadm-style kube-proxy, and edit kubeadm-config. Unmanaged tells you what to change.
                    enum:
                    - Unmanaged
                    - Managed
                    type: string
                  maxConcurrentNodes:
                    default: 10%
                    description: On how many nodes pods are evicted at once, as a count or a percentage; at least one. Weave and Flannel always move one.
                    maxLength: 16
                    nullable: true
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: use an unquoted count of at least 1, or a percentage from 1% to 100%
                      rule: "type(self) == int ? self >= 1 && self <= 1000000 : self.matches('^(100|[1-9][0-9]?)%$')"
                  pauseBefore:
                    description: "Phases not to enter yet: Moving (with Builtin, the first eviction; otherwise the second node) and Retiring (the end of rollback)."
                    items:
                      enum:
                      - Moving
                      - Retiring
                      type: string
                    type: array
                  paused:
                    default: false
                    description: Holds the migration, or its rollback, where it is. Both ranges stay routed.
                    type: boolean
                  progressDeadlineSeconds:
                    default: 600
                    description: The config turns Stalled after this many seconds without progress.
                    maximum: 31536000
                    minimum: 1
                    type: integer
                  restart:
                    default: Evict
                    description: Evict takes each pod away. Rollout restarts a Deployment by its own rolling update where that loses no more calls, and needs the chart's workloads.rollout.
                    enum:
                    - Evict
                    - Rollout
                    type: string
                  waves:
                    description: The order in which namespaces' pods restart. Pods in no wave go last.
                    items:
                      description: Namespaces whose pods restart together.
                      properties:
                        name:
                          description: "What the status calls it: letters, digits, dots, dashes and underscores."
                          maxLength: 63
                          pattern: ^[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                          type: string
                        namespaceSelector:
                          description: Its namespaces, by their labels. A namespace belongs to the first wave that selects it.
                          properties:
                            matchExpressions:
                              description: Requirements that it must all meet.
                              items:
                                description: What one label must be.
                                properties:
                                  key:
                                    description: The label.
                                    maxLength: 317
                                    minLength: 1
                                    type: string
                                  operator:
                                    description: In and NotIn take values. Exists and DoesNotExist take none.
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                    type: string
                                  values:
                                    description: What the label is compared with.
                                    items:
                                      maxLength: 63
                                      type: string
                                    maxItems: 256
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              maxItems: 16
                              type: array
                            matchLabels:
                              additionalProperties:
                                pattern: ^$|^[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                                type: string
                              description: Labels that the namespace must have. Every namespace has kubernetes.io/metadata.name.
                              maxProperties: 32
                              type: object
                          type: object
                        pauseAfter:
                          default: false
                          description: Holds the migration once these pods have moved. Set it to false to go on.
                          type: boolean
                      required:
                      - name
                      - namespaceSelector
                      type: object
                    maxItems: 16
                    type: array
                  windows:
                    description: When the migration may work. With none, it always may. A rollback does not wait for one.
                    items:
                      description: A time that recurs.
                      properties:
                        duration:
                          description: How long it stays open, from 1m to 7d, such as 3h or 1h30m.
                          maxLength: 32
                          type: string
                        start:
                          description: "When it opens, as five cron fields: minute, hour, day of the month, month and day of the week."
                          maxLength: 128
                          type: string
                        timeZone:
                          description: The zone of start, such as Europe/Berlin. Unset, it is UTC.
                          maxLength: 64
                          nullable: true
                          type: string
                      required:
                      - duration
                      - start
                      type: object
                    maxItems: 16
                    type: array
                type: object
              nonMasqueradeCIDRs:
                description: Destinations that see a pod's own address instead of its node's. May enclose pods and Services. Builtin only.
                items:
                  maxLength: 128
                  type: string
                  x-kubernetes-validations:
                  - messageExpression: "'\"%s\" %s'.format([self, self.contains(',') ? 'is a comma list: give each range as its own list item' : self.matches('[0-9][/ ]+[0-9]+[.]') ? 'has a netmask: use a prefix length, such as /16' : self.matches('[[:space:]]') ? 'has stray spaces: remove them' : isIP(self) ? 'has no prefix length: add one, such as /16' : self.matches('(^|[./])0[0-9]+([./]|$)') ? 'has a zero-padded number, which some tools read as octal: remove the leading zeros' : 'is not a range: use CIDR notation, such as 10.244.0.0/16'])"
                    rule: isCIDR(self)
                  - messageExpression: "'%s has host bits set: use %s'.format([self, string(cidr(self).masked())])"
                    rule: "!isCIDR(self) || cidr(self) == cidr(self).masked()"
                maxItems: 256
                type: array
              podNetwork:
                description: The addresses that pods get. Changing this plans a migration, which waits for approval.
                properties:
                  cidrs:
                    description: The ranges, such as 10.244.0.0/16. Builtin takes several of an IP family, and the other addons one.
                    items:
                      maxLength: 128
                      type: string
                      x-kubernetes-validations:
                      - messageExpression: "'\"%s\" %s'.format([self, self.contains(',') ? 'is a comma list: give each range as its own list item' : self.matches('[0-9][/ ]+[0-9]+[.]') ? 'has a netmask: use a prefix length, such as /16' : self.matches('[[:space:]]') ? 'has stray spaces: remove them' : isIP(self) ? 'has no prefix length: add one, such as /16' : self.matches('(^|[./])0[0-9]+([./]|$)') ? 'has a zero-padded number, which some tools read as octal: remove the leading zeros' : 'is not a range: use CIDR notation, such as 10.244.0.0/16'])"
                        rule: isCIDR(self)
                      - messageExpression: "'%s has host bits set: use %s'.format([self, string(cidr(self).masked())])"
                        rule: "!isCIDR(self) || cidr(self) == cidr(self).masked()"
                      - messageExpression: "'%s overlaps the unspecified range 0.0.0.0/8: choose a private range, such as 10.244.0.0/16'.format([self])"
                        rule: "!isCIDR(self) || !(cidr(self).containsCIDR('0.0.0.0/8') || cidr('0.0.0.0/8').containsCIDR(self))"
                      - messageExpression: "'%s overlaps the loopback range 127.0.0.0/8: choose a private range, such as 10.244.0.0/16'.format([self])"
                        rule: "!isCIDR(self) || !(cidr(self).containsCIDR('127.0.0.0/8') || cidr('127.0.0.0/8').containsCIDR(self))"
                      - messageExpression: "'%s overlaps the link-local range 169.254.0.0/16: choose a private range, such as 10.244.0.0/16'.format([self])"
                        rule: "!isCIDR(self) || !(cidr(self).containsCIDR('169.254.0.0/16') || cidr('169.254.0.0/16').containsCIDR(self))"
                      - messageExpression: "'%s overlaps the multicast range 224.0.0.0/4: choose a private range, such as 10.244.0.0/16'.format([self])"
                        rule: "!isCIDR(self) || !(cidr(self).containsCIDR('224.0.0.0/4') || cidr('224.0.0.0/4').containsCIDR(self))"
                      - messageExpression: "'%s overlaps the loopback range ::/127: choose a private range, such as 10.244.0.0/16'.format([self])"
                        rule: "!isCIDR(self) || !(cidr(self).containsCIDR('::/127') || cidr('::/127').containsCIDR(self))"
                      - messageExpression: "'%s overlaps the link-local range fe80::/10: choose a private range, such as 10.244.0.0/16'.format([self])"
                        rule: "!isCIDR(self) || !(cidr(self).containsCIDR('fe80::/10') || cidr('fe80::/10').containsCIDR(self))"
                      - messageExpression: "'%s overlaps the multicast range ff00::/8: choose a private range, such as 10.244.0.0/16'.format([self])"
                        rule: "!isCIDR(self) || !(cidr(self).containsCIDR('ff00::/8') || cidr('ff00::/8').containsCIDR(self))"
                    maxItems: 8
                    type: array
                    x-kubernetes-validations:
                    - message: "the list is empty: give a pod range, such as 10.244.0.0/16"
                      rule: size(self) > 0
                    - message: "two of the ranges overlap: keep the wider one"
                      rule: self.all(a, !isCIDR(a) || self.filter(b, isCIDR(b) && cidr(a).containsCIDR(b)).size() <= 1)
                  nodeMaskSizeIPv4:
                    description: Prefix length of each node's IPv4 subnet, or of Calico's blocks. Unset, it is 24, or 26 for Calico.
                    maximum: 29
                    minimum: 8
                    nullable: true
                    type: integer
                  nodeMaskSizeIPv6:
                    description: Prefix length of each node's IPv6 subnet, or of Calico's blocks. Unset, it is 64, or 122 for Calico.
                    maximum: 125
                    minimum: 16
                    nullable: true
                    type: integer
                required:
                - cidrs
                type: object
                x-kubernetes-validations:
                - messageExpression: "'an IPv4 range is smaller than the /%d that one node gets: use a wider range, or raise nodeMaskSizeIPv4'.format([(has(self.nodeMaskSizeIPv4) ? self.nodeMaskSizeIPv4 : 24)])"
                  rule: "!has(self.cidrs) || self.cidrs.all(c, !isCIDR(c) || cidr(c).ip().family() != 4 || cidr(c).prefixLength() <= (has(self.nodeMaskSizeIPv4) ? self.nodeMaskSizeIPv4 : 24))"
                - messageExpression: "'an IPv6 range is smaller than the /%d that one node gets: use a wider range, or raise nodeMaskSizeIPv6'.format([(has(self.nodeMaskSizeIPv6) ? self.nodeMaskSizeIPv6 : 64)])"
                  rule: "!has(self.cidrs) || self.cidrs.all(c, !isCIDR(c) || cidr(c).ip().family() != 6 || cidr(c).prefixLength() <= (has(self.nodeMaskSizeIPv6) ? self.nodeMaskSizeIPv6 : 64))"
              reservedCIDRs:
                description: Ranges that pods must never use, such as the VPC, a VPN or a peered cluster.
                items:
                  maxLength: 128
                  type: string
                  x-kubernetes-validations:
                  - messageExpression: "'\"%s\" %s'.format([self, self.contains(',') ? 'is a comma list: give each range as its own list item' : self.matches('[0-9][/ ]+[0-9]+[.]') ? 'has a netmask: use a prefix length, such as /16' : self.matches('[[:space:]]') ? 'has stray spaces: remove them' : isIP(self) ? 'has no prefix length: add one, such as /16' : self.matches('(^|[./])0[0-9]+([./]|$)') ? 'has a zero-padded number, which some tools read as octal: remove the leading zeros' : 'is not a range: use CIDR notation, such as 10.244.0.0/16'])"
                    rule: isCIDR(self)
                  - messageExpression: "'%s has host bits set: use %s'.format([self, string(cidr(self).masked())])"
                    rule: "!isCIDR(self) || cidr(self) == cidr(self).masked()"
                maxItems: 256
                type: array
              rollout:
                default:
                  maxUnavailable: 1
                  paused: false
                  progressDeadlineSeconds: 600
                description: How a changed addon pod reaches the nodes.
                properties:
                  maxUnavailable:
                    default: 1
                    description: How many nodes may lack a working addon pod at once, as a count or a percentage. One node always goes first.
                    maxLength: 16
                    nullable: true
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: use an unquoted count of at least 1, or a percentage from 1% to 100%
                      rule: "type(self) == int ? self >= 1 && self <= 1000000 : self.matches('^(100|[1-9][0-9]?)%$')"
                  paused:
                    default: false
                    description: Holds the rollout where it is.
                    type: boolean
                  progressDeadlineSeconds:
                    default: 600
                    description: The config turns Stalled after this many seconds in which no further node became ready.
                    maximum: 31536000
                    minimum: 1
                    type: integer
                type: object
              serviceCIDRs:
                description: Service ranges to keep clear of, beyond those discovered from ServiceCIDR objects.
                items:
                  maxLength: 128
                  type: string
                  x-kubernetes-validations:
                  - messageExpression: "'\"%s\" %s'.format([self, self.contains(',') ? 'is a comma list: give each range as its own list item' : self.matches('[0-9][/ ]+[0-9]+[.]') ? 'has a netmask: use a prefix length, such as /16' : self.matches('[[:space:]]') ? 'has stray spaces: remove them' : isIP(self) ? 'has no prefix length: add one, such as /16' : self.matches('(^|[./])0[0-9]+([./]|$)') ? 'has a zero-padded number, which some tools read as octal: remove the leading zeros' : 'is not a range: use CIDR notation, such as 10.244.0.0/16'])"
                    rule: isCIDR(self)
                  - messageExpression: "'%s has host bits set: use %s'.format([self, string(cidr(self).masked())])"
                    rule: "!isCIDR(self) || cidr(self) == cidr(self).masked()"
                maxItems: 256
                type: array
              tunnelSourceCIDRs:
                description: Sources that may send into podnet's tunnels beside the Nodes' own addresses, such as a NAT between two sites.
                items:
                  maxLength: 128
                  type: string
                  x-kubernetes-validations:
                  - messageExpression: "'\"%s\" %s'.format([self, self.contains(',') ? 'is a comma list: give each range as its own list item' : self.matches('[0-9][/ ]+[0-9]+[.]') ? 'has a netmask: use a prefix length, such as /16' : self.matches('[[:space:]]') ? 'has stray spaces: remove them' : isIP(self) ? 'has no prefix length: add one, such as /16' : self.matches('(^|[./])0[0-9]+([./]|$)') ? 'has a zero-padded number, which some tools read as octal: remove the leading zeros' : 'is not a range: use CIDR notation, such as 10.244.0.0/16'])"
                    rule: isCIDR(self)
                  - messageExpression: "'%s has host bits set: use %s'.format([self, string(cidr(self).masked())])"
                    rule: "!isCIDR(self) || cidr(self) == cidr(self).masked()"
                maxItems: 256
                type: array
            required:
            - podNetwork
            type: object
            x-kubernetes-validations:
            - message: "Weave carries IPv4 only: remove the IPv6 range, or use the Builtin addon"
              rule: "!has(self.addon) || self.addon.type != 'Weave' || self.podNetwork.cidrs.all(c, !c.contains(':'))"
            - message: "Flannel detects its own MTU: remove addon.mtu"
              rule: "!has(self.addon) || self.addon.type != 'Flannel' || !has(self.addon.mtu)"
            - message: "Calico's MTU is set in its own install: remove addon.mtu"
              rule: "!has(self.addon) || self.addon.type != 'Calico' || !has(self.addon.mtu)"
            - message: "an External addon's MTU is set in its own install: remove addon.mtu"
              rule: "!has(self.addon) || self.addon.type != 'External' || !has(self.addon.mtu)"
            - message: "an External addon is known by its DaemonSet: set addon.external.daemonSet"
              rule: "!has(self.addon) || self.addon.type != 'External' || has(self.addon.external)"
            - message: "spec.podNetwork.cidrs has two ranges of one IP family, which only Builtin takes: widen or replace the one in use. Weave and Flannel can move to Builtin, and with Calico you can add an IPPool beside podnet's"
              rule: "!has(self.addon) || self.addon.type == 'Builtin' || [true, false].all(six, self.podNetwork.cidrs.filter(c, c.contains(':') == six).size() <= 1)"
          status:
            default:
              observedGeneration: -1
            description: What is in force, and what is still to do.
            nullable: true
            properties:
              applied:
                description: The network in force. It changes when a migration completes.
                nullable: true
                properties:
                  addon:
                    description: The addon that carries the traffic.
                    enum:
                    - Builtin
                    - Weave
                    - Flannel
                    - Calico
                    - External
                    type: string
                  cidrs:
                    description: The ranges, in the order of their addresses, IPv4 first.
                    items:
                      type: string
                    type: array
                  nodeMaskSizeIPv4:
                    description: Prefix length of each node's IPv4 subnet.
                    maximum: 255
                    minimum: 0
                    nullable: true
                    type: integer
                  nodeMaskSizeIPv6:
                    description: Prefix length of each node's IPv6 subnet.
                    maximum: 255
                    minimum: 0
                    nullable: true
                    type: integer
                required:
                - addon
                - cidrs
                type: object
              conditions:
                description: Ready, Available, Reconciling, Stalled, Degraded and Migrating.
                items:
                  description: One aspect of the network's state.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: Why, for people.
                      type: string
                    observedGeneration:
                      description: The generation that this condition describes.
                      format: int64
                      type: integer
                    reason:
                      description: Why, as a stable word for tools.
                      type: string
                    status:
                      description: True or False. Available and Degraded are Unknown while the operator may not list what they rest on.
                      type: string
                    type:
                      description: The aspect.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - observedGeneration
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              datapath:
                description: Builtin's backend and MTU, as they were set. They change when a migration completes.
                nullable: true
                properties:
                  backend:
                    default: VXLAN
                    description: VXLAN or HostGateway.
                    enum:
                    - VXLAN
                    - HostGateway
                    type: string
                  mtu:
                    description: The pods' MTU. Unset, it is the most that each node's link carries.
                    minimum: 0
                    nullable: true
                    type: integer
                type: object
              findings:
                description: What the checks found, worst first.
                items:
                  description: The result of one check.
                  properties:
                    code:
                      description: What was found, as a stable word. This is what acceptedRisks takes.
                      type: string
                    message:
                      description: The cause and the fix.
                      type: string
                    object:
                      description: The object, as Kind/name or Kind/namespace/name.
                      type: string
                    severity:
                      description: An Error blocks. A Risk blocks until accepted. A Note informs.
                      enum:
                      - Error
                      - Risk
                      - Note
                      type: string
                  required:
                  - code
                  - message
                  - object
                  - severity
                  type: object
                type: array
              findingsOmitted:
                description: How many more findings there are. `podnet plan` lists all.
                minimum: 0
                type: integer
              migration:
                description: The planned, running or last migration.
                nullable: true
                properties:
                  blockers:
                    description: What the current phase waits for.
                    items:
                      description: Something that is waited for.
                      properties:
                        message:
                          description: The cause and the fix, for people.
                          type: string
                        object:
                          description: The object, as Kind/name or Kind/namespace/name.
                          type: string
                        reason:
                          description: The cause, as a stable word for tools.
                          type: string
                      required:
                      - message
                      - object
                      - reason
                      type: object
                    type: array
                  blockersOmitted:
                    description: How many more blockers there are.
                    minimum: 0
                    type: integer
                  datapath:
                    description: Set when it is the backend or the MTU that changes. `from` and `to` are then the same.
                    nullable: true
                    properties:
                      from:
                        description: The backend and MTU at the start.
                        properties:
                          backend:
                            default: VXLAN
                            description: VXLAN or HostGateway.
                            enum:
                            - VXLAN
                            - HostGateway
                            type: string
                          mtu:
                            description: The pods' MTU. Unset, it is the most that each node's link carries.
                            minimum: 0
                            nullable: true
                            type: integer
                        type: object
                      to:
                        description: Those that the plan leads to.
                        properties:
                          backend:
                            default: VXLAN
                            description: VXLAN or HostGateway.
                            enum:
                            - VXLAN
                            - HostGateway
                            type: string
                          mtu:
                            description: The pods' MTU. Unset, it is the most that each node's link carries.
                            minimum: 0
                            nullable: true
                            type: integer
                        type: object
                    required:
                    - from
                    - to
                    type: object
                  direction:
                    description: Forward moves pods into `to`. Rollback returns them to `from`.
                    enum:
                    - Forward
                    - Rollback
                    type: string
                  from:
                    description: The network at the start.
                    properties:
                      addon:
                        description: The addon that carries the traffic.
                        enum:
                        - Builtin
                        - Weave
                        - Flannel
                        - Calico
                        - External
                        type: string
                      cidrs:
                        description: The ranges, in the order of their addresses, IPv4 first.
                        items:
                          type: string
                        type: array
                      nodeMaskSizeIPv4:
                        description: Prefix length of each node's IPv4 subnet.
                        maximum: 255
                        minimum: 0
                        nullable: true
                        type: integer
                      nodeMaskSizeIPv6:
                        description: Prefix length of each node's IPv6 subnet.
                        maximum: 255
                        minimum: 0
                        nullable: true
                        type: integer
                    required:
                    - addon
                    - cidrs
                    type: object
                  phase:
                    description: How far it has come.
                    enum:
                    - Preflight
                    - AwaitingApproval
                    - Preparing
                    - Canary
                    - Moving
                    - Verifying
                    - Retiring
                    - Completed
                    type: string
                  plan:
                    description: "The id to approve: a hash of from and to."
                    type: string
                  podsRemaining:
                    description: Pods that still have to restart.
                    minimum: 0
                    type: integer
                  podsTotal:
                    description: The most pods that had to restart at any point, for showing progress.
                    minimum: 0
                    type: integer
                  to:
                    description: The network that the plan leads to.
                    properties:
                      addon:
                        description: The addon that carries the traffic.
                        enum:
                        - Builtin
                        - Weave
                        - Flannel
                        - Calico
                        - External
                        type: string
                      cidrs:
                        description: The ranges, in the order of their addresses, IPv4 first.
                        items:
                          type: string
                        type: array
                      nodeMaskSizeIPv4:
                        description: Prefix length of each node's IPv4 subnet.
                        maximum: 255
                        minimum: 0
                        nullable: true
                        type: integer
                      nodeMaskSizeIPv6:
                        description: Prefix length of each node's IPv6 subnet.
                        maximum: 255
                        minimum: 0
                        nullable: true
                        type: integer
                    required:
                    - addon
                    - cidrs
                    type: object
                  waves:
                    description: Each wave in order, where the migration keeps to waves.
                    items:
                      description: How far one wave has come.
                      properties:
                        name:
                          description: Its name in the spec, or (others) for the pods in no wave.
                          type: string
                        podsRemaining:
                          description: Its pods that still have to restart.
                          minimum: 0
                          type: integer
                        podsTotal:
                          description: The most that had to at any point.
                          minimum: 0
                          type: integer
                      required:
                      - name
                      - podsRemaining
                      - podsTotal
                      type: object
                    type: array
                required:
                - direction
                - from
                - phase
                - plan
                - podsRemaining
                - podsTotal
                - to
                type: object
              mtu:
                description: "The MTU in force with Builtin: the smallest that the pods of any node have."
                minimum: 0
                nullable: true
                type: integer
              nodes:
                description: The nodes, counted.
                nullable: true
                properties:
                  excluded:
                    description: "Nodes left out of the total: Windows, deselected, or with a taint that is not tolerated."
                    minimum: 0
                    type: integer
                  notReady:
                    description: The nodes that are not ready, faults first.
                    items:
                      description: Something that is waited for.
                      properties:
                        message:
                          description: The cause and the fix, for people.
                          type: string
                        object:
                          description: The object, as Kind/name or Kind/namespace/name.
                          type: string
                        reason:
                          description: The cause, as a stable word for tools.
                          type: string
                      required:
                      - message
                      - object
                      - reason
                      type: object
                    type: array
                  notReadyOmitted:
                    description: How many more nodes are not ready. `podnet status` lists all.
                    minimum: 0
                    type: integer
                  ready:
                    description: Nodes whose addon pod is current, that can hand out an address, and whose packets reach their peers.
                    minimum: 0
                    type: integer
                  total:
                    description: Nodes that should have the pod network.
                    minimum: 0
                    type: integer
                  updated:
                    description: Nodes whose addon pod is current.
                    minimum: 0
                    type: integer
                required:
                - excluded
                - ready
                - total
                - updated
                type: object
              observedGeneration:
                default: -1
                description: The generation that this status describes; -1 until the operator has seen the object.
                format: int64
                type: integer
              ranges:
                description: How much of each range is left.
                items:
                  description: A range's subnets, or with Calico its blocks.
                  properties:
                    capacity:
                      description: How many it has room for.
                      minimum: 0
                      type: integer
                    cidr:
                      description: The range.
                      type: string
                    free:
                      description: How many are left.
                      minimum: 0
                      type: integer
                    nearlyFull:
                      description: Whether over 85% are taken, in all the ranges of its IP family together.
                      type: boolean
                    used:
                      description: How many of them nodes hold.
                      minimum: 0
                      type: integer
                  required:
                  - capacity
                  - cidr
                  - free
                  - nearlyFull
                  - used
                  type: object
                type: array
            type: object
        required:
        - spec
        title: NetworkConfig
        type: object
        x-kubernetes-validations:
        - message: "a cluster has one pod network: set metadata.name to cluster"
          rule: self.metadata.name == 'cluster'
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    podnet.dev/schema-revision: "8"
  name: nodenetworks.podnet.dev
spec:
  group: podnet.dev
  names:
    categories:
    - podnet
    kind: NodeNetwork
    plural: nodenetworks
    singular: nodenetwork
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.subnets[?(@.state=="Active")].cidr
      name: Active
      type: string
    - jsonPath: .spec.subnets[?(@.state=="Staged")].cidr
      name: Staged
      type: string
    - jsonPath: .spec.subnets[?(@.state=="Draining")].cidr
      name: Draining
      type: string
    - jsonPath: .status.ready
      name: Ready
      type: boolean
    - jsonPath: .status.reason
      name: Reason
      type: string
    - jsonPath: .status.paths.faults[*].peer
      name: Unreached
      type: string
    - jsonPath: .status.mtu
      name: MTU
      priority: 1
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: One node's share of the pod network, named after the node. podnet writes it; users only read it.
        properties:
          spec:
            description: The subnets that a node holds. The operator writes this; edits are put back.
            properties:
              subnets:
                default: []
                description: The node's subnets, oldest first. One per IP family, more once its pods have filled that, and those of both networks in a migration.
                items:
                  description: A subnet and its role.
                  properties:
                    cidr:
                      description: The subnet.
                      maxLength: 128
                      type: string
                      x-kubernetes-validations:
                      - messageExpression: "'\"%s\" %s'.format([self, self.contains(',') ? 'is a comma list: give each range as its own list item' : self.matches('[0-9][/ ]+[0-9]+[.]') ? 'has a netmask: use a prefix length, such as /16' : self.matches('[[:space:]]') ? 'has stray spaces: remove them' : isIP(self) ? 'has no prefix length: add one, such as /16' : self.matches('(^|[./])0[0-9]+([./]|$)') ? 'has a zero-padded number, which some tools read as octal: remove the leading zeros' : 'is not a range: use CIDR notation, such as 10.244.0.0/16'])"
                        rule: isCIDR(self)
                      - messageExpression: "'%s has host bits set: use %s'.format([self, string(cidr(self).masked())])"
                        rule: "!isCIDR(self) || cidr(self) == cidr(self).masked()"
                    state:
                      description: All are routed. New pods get addresses from Active; Staged waits its turn; Draining is being left.
                      enum:
                      - Staged
                      - Active
                      - Draining
                      type: string
                  required:
                  - cidr
                  - state
                  type: object
                maxItems: 16
                type: array
            type: object
          status:
            description: What the node's agent last saw. It is written only on a change.
            nullable: true
            properties:
              addon:
                description: The node's addon, where that is not Builtin or the node is in a node-by-node migration.
                nullable: true
                properties:
                  absentOwners:
                    description: Weave peers that own addresses and are not connected, each as its name and its node's.
                    items:
                      type: string
                    maxItems: 16
                    type: array
                  addresses:
                    description: The host's own addresses in the range of an addon that podnet does not install.
                    items:
                      type: string
                    maxItems: 8
                    type: array
                  claims:
                    description: Flannel's lease, or during a migration the addresses that another addon gave this node or its pods.
                    items:
                      type: string
                    maxItems: 512
                    type: array
                  ring:
                    default: false
                    description: Whether Weave has an address ring.
                    type: boolean
                  role:
                    default: ""
                    description: The addon, range and duty that the agent acts on.
                    maxLength: 512
                    type: string
                  settled:
                    default: false
                    description: "During the node's turn in a migration: no pod is left on the host, or the old network is off it."
                    type: boolean
                type: object
              agentUID:
                description: The UID of the agent pod that wrote this.
                type: string
              capabilities:
                description: The agent's protocol, and `PolicyQueues` if it runs the policy engine. A migration waits until every agent is current.
                items:
                  type: string
                maxItems: 64
                type: array
              checkpoint:
                description: The last checkpoint of the peer table that is fully in force on this node.
                type: string
              hostRoutes:
                description: Routes on the host that are not podnet's, such as docker0's or a VPN's.
                items:
                  description: A route that something else put on the host.
                  properties:
                    cidr:
                      description: Where it leads.
                      type: string
                    device:
                      description: The interface that it leaves by.
                      type: string
                  required:
                  - cidr
                  - device
                  type: object
                maxItems: 64
                type: array
              hostRoutesOmitted:
                description: How many more such routes there are.
                minimum: 0
                nullable: true
                type: integer
              inUse:
                description: Subnets that are not Active but still in use. Reported only at the end of a migration.
                items:
                  description: What still depends on a subnet.
                  properties:
                    cidr:
                      description: The subnet.
                      type: string
                    connectionsTo:
                      description: The far ends of open connections that use the node's own address in it.
                      items:
                        type: string
                      maxItems: 256
                      type: array
                    sandboxes:
                      description: How many pod sandboxes on the host hold an address in it.
                      minimum: 0
                      type: integer
                  required:
                  - cidr
                  - sandboxes
                  type: object
                maxItems: 16
                type: array
              message:
                description: Why it is not ready, and the fix.
                maxLength: 1024
                type: string
              mtu:
                description: The MTU that new pods get.
                minimum: 0
                nullable: true
                type: integer
              observedGeneration:
                default: 0
                description: The generation of the spec that the agent has put in force.
                format: int64
                type: integer
              paths:
                description: What the standing checks find. The operator compares all nodes' reports, and names the node at fault in the config's status.
                nullable: true
                properties:
                  crossed:
                    default: false
                    description: Whether full-size probes have reached a peer and come back, in each family, since the agent started.
                    type: boolean
                  faults:
                    description: The paths on which probes are lost.
                    items:
                      description: One path on which probes are lost.
                      properties:
                        family:
                          default: ""
                          description: IPv4 or IPv6.
                          maxLength: 8
                          type: string
                        peer:
                          default: ""
                          description: The node at the far end, or this node for the path through its own host.
                          maxLength: 253
                          type: string
                        size:
                          default: 0
                          description: The bytes in a full-size probe on this path.
                          minimum: 0
                          type: integer
                        symptom:
                          default: ""
                          description: Forwarding, Filtered, TooLarge, HostDown or Silent.
                          maxLength: 64
                          type: string
                      type: object
                    maxItems: 16
                    type: array
                  settled:
                    default: false
                    description: Whether the first probes have all been answered, or given up.
                    type: boolean
                  unavailable:
                    description: Why this host cannot send probes.
                    maxLength: 512
                    type: string
                type: object
              ready:
                default: false
                description: Whether the node can hand out an address and has routes to its peers.
                type: boolean
              reason:
                description: Why it is not ready, as a stable word for tools.
                maxLength: 64
                type: string
              remnant:
                description: A network on the host that the node is not meant to be on. The agent leaves it until it is told to remove it.
                nullable: true
                properties:
                  addon:
                    default: Builtin
                    description: Its addon.
                    enum:
                    - Builtin
                    - Weave
                    - Flannel
                    - Calico
                    - External
                    type: string
                  ranges:
                    default: []
                    description: Its ranges.
                    items:
                      type: string
                    maxItems: 8
                    type: array
                  unused:
                    default: false
                    description: Whether no pod is attached to it.
                    type: boolean
                type: object
              repairs:
                additionalProperties:
                  minimum: 0
                  type: integer
                description: How often this run of the agent has put back something that others removed or changed, by what it was.
                type: object
              restored:
                description: Set after a restore of etcd, while the agent routes subnets that the restored peer table lacks.
                nullable: true
                properties:
                  hosts:
                    default: []
                    description: "Whose they were: this node, and the nodes that the restored table lacks."
                    items:
                      description: A host with subnets that a restore of etcd has lost the record of.
                      properties:
                        node:
                          default: ""
                          description: Its Node's name.
                          maxLength: 253
                          type: string
                        subnets:
                          default: []
                          description: The subnets.
                          items:
                            type: string
                          maxItems: 16
                          type: array
                      type: object
                    maxItems: 64
                    type: array
                  ranges:
                    default: []
                    description: Ranges that cover all those subnets. The operator gives out no new subnet in them.
                    items:
                      type: string
                    maxItems: 64
                    type: array
                  sandboxes:
                    default: 0
                    description: How many pod sandboxes on this host hold an address in them.
                    minimum: 0
                    type: integer
                  since:
                    default: ""
                    description: The last order to forget such subnets that came before this restore.
                    maxLength: 64
                    type: string
                type: object
              retuning:
                description: Set while the backend or the MTU changes.
                nullable: true
                properties:
                  resizing:
                    default: false
                    description: Whether it waits for its podnet-mtu pod to change the running pods.
                    type: boolean
                  trial:
                    description: What probes of the new kind and size have found. They count as crossed once every path has passed.
                    nullable: true
                    properties:
                      crossed:
                        default: false
                        description: Whether full-size probes have reached a peer and come back, in each family, since the agent started.
                        type: boolean
                      faults:
                        description: The paths on which probes are lost.
                        items:
                          description: One path on which probes are lost.
                          properties:
                            family:
                              default: ""
                              description: IPv4 or IPv6.
                              maxLength: 8
                              type: string
                            peer:
                              default: ""
                              description: The node at the far end, or this node for the path through its own host.
                              maxLength: 253
                              type: string
                            size:
                              default: 0
                              description: The bytes in a full-size probe on this path.
                              minimum: 0
                              type: integer
                            symptom:
                              default: ""
                              description: Forwarding, Filtered, TooLarge, HostDown or Silent.
                              maxLength: 64
                              type: string
                          type: object
                        maxItems: 16
                        type: array
                      settled:
                        default: false
                        description: Whether the first probes have all been answered, or given up.
                        type: boolean
                      unavailable:
                        description: Why this host cannot send probes.
                        maxLength: 512
                        type: string
                    type: object
                  unresized:
                    description: The pods that cannot be changed, and why.
                    maxLength: 512
                    type: string
                type: object
              runtimeCNI:
                description: The directories that containerd's config names. Unset if the agent finds no such config.
                nullable: true
                properties:
                  binDir:
                    description: The plugins' directory, as an absolute path without spaces or `..`. It is /opt/cni/bin on most hosts.
                    maxLength: 96
                    nullable: true
                    pattern: ^(/[.]?[A-Za-z0-9_@+-][A-Za-z0-9._@+-]*)+/?$
                    type: string
                    x-kubernetes-validations:
                    - messageExpression: "'\"%s\" is no plain directory: give an absolute path without spaces or .., such as /opt/cni/bin'.format([self])"
                      rule: self.matches('^(/[.]?[A-Za-z0-9_@+-][A-Za-z0-9._@+-]*)+/?$')
                  confDir:
                    description: The configs' directory, as an absolute path without spaces or `..`. It is /etc/cni/net.d on most hosts.
                    maxLength: 96
                    nullable: true
                    pattern: ^(/[.]?[A-Za-z0-9_@+-][A-Za-z0-9._@+-]*)+/?$
                    type: string
                    x-kubernetes-validations:
                    - messageExpression: "'\"%s\" is no plain directory: give an absolute path without spaces or .., such as /opt/cni/bin'.format([self])"
                      rule: self.matches('^(/[.]?[A-Za-z0-9_@+-][A-Za-z0-9._@+-]*)+/?$')
                type: object
              uplink:
                description: What the host has to carry pod traffic over. Reported with Builtin.
                nullable: true
                properties:
                  ipv6:
                    default: false
                    description: Whether the kernel gives new interfaces IPv6.
                    type: boolean
                  mtu:
                    default: 0
                    description: The MTU of the link that has the Node's address.
                    minimum: 0
                    type: integer
                  ranges:
                    default: []
                    description: The ranges around the Node's addresses that it reaches without a router.
                    items:
                      type: string
                    maxItems: 8
                    type: array
                type: object
            type: object
        required:
        - spec
        title: NodeNetwork
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: podnet-agent
  labels:
    app.kubernetes.io/name: podnet-agent
    app.kubernetes.io/part-of: podnet
    app.kubernetes.io/version: "0.1.0"
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
  namespace: kube-system
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: podnet-operator
  labels:
    app.kubernetes.io/name: podnet-operator
    app.kubernetes.io/part-of: podnet
    app.kubernetes.io/version: "0.1.0"
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podnet-agent
  labels:
    app.kubernetes.io/name: podnet-agent
    app.kubernetes.io/part-of: podnet
    app.kubernetes.io/version: "0.1.0"
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
rules:
  - {apiGroups: [podnet.dev], resources: [nodenetworks], verbs: [list, watch]}
  - {apiGroups: [podnet.dev], resources: [nodenetworks/status], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podnet-operator
  labels:
    app.kubernetes.io/name: podnet-operator
    app.kubernetes.io/part-of: podnet
    app.kubernetes.io/version: "0.1.0"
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podnet-agent
  labels:
    app.kubernetes.io/name: podnet-agent
    app.kubernetes.io/part-of: podnet
    app.kubernetes.io/version: "0.1.0"
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: podnet-agent}
subjects:
  - {kind: ServiceAccount, name: podnet-agent, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podnet-operator
  labels:
    app.kubernetes.io/name: podnet-operator
    app.kubernetes.io/part-of: podnet
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: podnet-operator}
subjects:
  - {kind: ServiceAccount, name: podnet-operator, namespace: kube-system}
---
# Before a migration, the operator searches the cluster for what depends on either range. This role reads no Secret.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podnet-operator-view
  labels:
    app.kubernetes.io/name: podnet-operator-view
    app.kubernetes.io/part-of: podnet
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
subjects: [{kind: ServiceAccount, name: podnet-operator, namespace: kube-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podnet-agent
  labels:
    app.kubernetes.io/name: podnet-agent
    app.kubernetes.io/part-of: podnet
    app.kubernetes.io/version: "0.1.0"
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
  namespace: kube-system
rules:
  # The peer table. RBAC cannot narrow a list by label.
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podnet-operator
  labels:
    app.kubernetes.io/name: podnet-operator
    app.kubernetes.io/part-of: podnet
    app.kubernetes.io/version: "0.1.0"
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
  name: podnet-agent
  labels:
    app.kubernetes.io/name: podnet-agent
    app.kubernetes.io/part-of: podnet
    app.kubernetes.io/version: "0.1.0"
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: podnet-agent}
subjects:
  - {kind: ServiceAccount, name: podnet-agent, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: podnet-operator
  labels:
    app.kubernetes.io/name: podnet-operator
    app.kubernetes.io/part-of: podnet
    app.kubernetes.io/version: "0.1.0"
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: podnet-operator}
subjects:
  - {kind: ServiceAccount, name: podnet-operator, namespace: kube-system}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: podnet-operator
  labels:
    app.kubernetes.io/name: podnet-operator
    app.kubernetes.io/part-of: podnet
    app.kubernetes.io/version: "0.1.0"
  namespace: kube-system
spec:
  replicas: 1
  # The old pod stays until the new one runs, so a bad image leaves an operator. The pod declares no port, which on the
  # host network would keep it off the old pod's node; it takes the port over once that is free.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: podnet-operator
  template:
    metadata:
      labels:
        app.kubernetes.io/name: podnet-operator
        app.kubernetes.io/part-of: podnet
    spec:
      serviceAccountName: podnet-operator
      priorityClassName: system-cluster-critical
      hostNetwork: true
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - {key: node.kubernetes.io/not-ready, operator: Exists}
        - {key: node.kubernetes.io/network-unavailable, operator: Exists}
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
        - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
        - {key: node-role.kubernetes.io/control-plane, operator: Exists}
        - {key: CriticalAddonsOnly, operator: Exists}
        - {key: podnet.dev/not-ready, operator: Exists}
        - {key: podnet.dev/moving, operator: Exists}
      affinity:
        # Root on its node has its token.
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions:
                  - {key: node-role.kubernetes.io/control-plane, operator: Exists}
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              matchLabelKeys: [pod-template-hash]
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: podnet-operator
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: operator
          image: "podnet:dev"
          imagePullPolicy: IfNotPresent
          command: [podnet]
          args:
            - operator
            - "--image=podnet:dev"
            - --image-pull-policy=IfNotPresent
            - --log-format=text
            - --metrics-port=9745
          env:
            - name: PODNET_IDENTITY
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
          readinessProbe:
            httpGet: {"host":"127.0.0.1","path":"/readyz","port":9745}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {"host":"127.0.0.1","path":"/healthz","port":9745}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests:
              cpu: 20m
              memory: 64Mi
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
# Of the objects that belong to others, the operator changes only the fields that its work needs.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: podnet-operator-edits
  labels:
    app.kubernetes.io/name: podnet-operator-edits
    app.kubernetes.io/part-of: podnet
    app.kubernetes.io/version: "0.1.0"
spec:
  matchConditions:
    - name: operator
      expression: request.userInfo.username == 'system:serviceaccount:kube-system:podnet-operator'
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes, nodes/status, pods/status], operations: [UPDATE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [configmaps], resourceNames: [kube-proxy, kubeadm-config], operations: [UPDATE]}
      - {apiGroups: [apps], apiVersions: [v1], resources: [daemonsets], resourceNames: [kube-proxy], operations: [UPDATE]}
      - {apiGroups: [apps], apiVersions: [v1], resources: [deployments], operations: [UPDATE]}
  variables:
    - {name: it, expression: "dyn(object != null ? object : oldObject)"}
    - {name: old, expression: "dyn(oldObject != null ? dyn(oldObject) : dyn({}))"}
    - {name: name, expression: variables.it.metadata.name}
    - {name: resource, expression: request.resource.resource}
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
        [[variables.it.?metadata.?labels.orValue({}), variables.old.?metadata.?labels.orValue({})]].all(pair,
          pair.all(side, side.all(key, variables.resource == 'nodes' && key in ['podnet.dev/addon', 'podnet.dev/pool', 'node.kubernetes.io/exclude-from-external-load-balancers'] || pair[0][?key] == pair[1][?key]))) &&
        [[variables.it.?metadata.?annotations.orValue({}), variables.old.?metadata.?annotations.orValue({})]].all(pair,
          pair.all(side, side.all(key, key.startsWith('podnet.dev/') || key == 'deprecated.daemonset.template.generation' || pair[0][?key] == pair[1][?key]))) ||
        variables.recreatesNodes
      message: podnet may change only its own labels and annotations
      reason: Forbidden
    - expression: >-
        variables.resource != 'nodes' ||
        [[variables.it.?spec.orValue({}), variables.old.?spec.orValue({})]].all(pair,
          pair.all(side, side.all(key, key in ['taints', 'unschedulable', 'podCIDR', 'podCIDRs'] || pair[0][?key] == pair[1][?key]))) &&
        variables.taints[0].all(taint, taint in variables.taints[1] || taint.key.startsWith('podnet.dev/') && taint.effect != 'NoExecute') &&
        variables.taints[1].all(taint, taint in variables.taints[0] || taint.key.startsWith('podnet.dev/')) ||
        variables.recreatesNodes
      message: podnet may change only its own taints, the cordon and an unset podCIDR of a Node
      reason: Forbidden
    - expression: >-
        request.?subResource.orValue('') != 'status' ||
        [[variables.it.?status.orValue({}), variables.old.?status.orValue({})]].all(pair,
          pair.all(side, side.all(key, key == 'conditions' || pair[0][?key] == pair[1][?key]))) &&
        variables.conditions[1].all(was, variables.conditions[0].exists(now, now.type == was.type)) &&
        variables.conditions[0].all(now, now in variables.conditions[1] ||
        (variables.resource == 'nodes' ? now.type == 'NetworkUnavailable' : now.type == 'Ready' && now.status == 'False'))
      message: of a status, podnet may only set a Node's NetworkUnavailable and mark a pod as not ready
      reason: Forbidden
    - expression: >-
        !(variables.resource in ['daemonsets', 'deployments']) ||
        [[variables.it.?spec.orValue({}), variables.old.?spec.orValue({})]].all(pair,
          pair.all(side, side.all(key, key in ['template', 'minReadySeconds'] || pair[0][?key] == pair[1][?key]))) &&
        [[variables.it.?spec.?template.?metadata.?annotations.orValue({}), variables.old.?spec.?template.?metadata.?annotations.orValue({})]].all(pair,
          pair.all(side, side.all(key, key == 'podnet.dev/restarted-for' || pair[0][?key] == pair[1][?key]))) &&
        variables.it.spec.template.metadata.?labels == variables.old.spec.template.metadata.?labels &&
        variables.it.spec.template.spec == variables.old.spec.template.spec
      message: podnet may only restart another's workload
      reason: Forbidden
    - expression: >-
        variables.resource != 'configmaps' || variables.it.?binaryData == variables.old.?binaryData &&
        variables.it.?immutable == variables.old.?immutable &&
        [[variables.it.?data.orValue({}), variables.old.?data.orValue({})]].all(pair,
          pair.all(side, side.all(key, key == (variables.name == 'kube-proxy' ? 'config.conf' : 'ClusterConfiguration') || pair[0][?key] == pair[1][?key])))
      message: podnet may change only the file that names the pod range
      reason: Forbidden
    - expression: >-
        variables.resource != 'configmaps' || variables.name != 'kube-proxy' ||
        variables.it.data['config.conf'].split('\n').filter(line, !line.matches('^clusterCIDR: "?[0-9a-fA-F.:/, ]*"?$')) ==
        variables.old.data['config.conf'].split('\n').filter(line, !line.startsWith('clusterCIDR:'))
      message: podnet may change only kube-proxy's clusterCIDR
      reason: Forbidden
---
# Where RBAC cannot name podnet's own objects, or say what may be in them.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: podnet-operator-objects
  labels:
    app.kubernetes.io/name: podnet-operator-objects
    app.kubernetes.io/part-of: podnet
    app.kubernetes.io/version: "0.1.0"
spec:
  matchConditions:
    - name: operator
      expression: request.userInfo.username == 'system:serviceaccount:kube-system:podnet-operator'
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
    - {name: it, expression: "dyn(object != null ? object : oldObject)"}
    - {name: old, expression: "dyn(oldObject != null ? dyn(oldObject) : dyn({}))"}
    - {name: name, expression: variables.it.metadata.name}
    - {name: resource, expression: request.resource.resource}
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
# The pods that the operator starts have only podnet's own commands, accounts and rights on the host.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: podnet-operator-pods
  labels:
    app.kubernetes.io/name: podnet-operator-pods
    app.kubernetes.io/part-of: podnet
    app.kubernetes.io/version: "0.1.0"
spec:
  matchConditions:
    - name: operator
      expression: request.userInfo.username == 'system:serviceaccount:kube-system:podnet-operator'
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: kube-system}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
      - apiGroups: [apps]
        apiVersions: [v1]
        resources: [daemonsets]
        resourceNames: [podnet-agent, podnet-mtu, podnet-policy, podnet-flannel, weave-net]
        operations: [CREATE, UPDATE]
  variables:
    - {name: it, expression: "dyn(object != null ? object : oldObject)"}
    - {name: old, expression: "dyn(oldObject != null ? dyn(oldObject) : dyn({}))"}
    - {name: name, expression: variables.it.metadata.name}
    - {name: resource, expression: request.resource.resource}
    - name: startsPods
      expression: >-
        variables.resource in ['daemonsets', 'pods'] && request.operation != 'DELETE' && variables.name != 'kube-proxy'
    - name: pod
      expression: "variables.resource == 'pods' ? variables.it.spec : variables.it.spec.template.spec"
    - name: containers
      expression: variables.pod.containers + variables.pod.?initContainers.orValue([])
    - name: isAddon
      expression: variables.resource == 'daemonsets' && variables.name in ['weave-net', 'podnet-flannel']
    - {name: isProbe, expression: variables.resource == 'pods'}
    - name: account
      expression: >-
        {'podnet-agent': 'podnet-agent', 'podnet-policy': 'podnet-policy', 'podnet-flannel': 'podnet-flannel',
        'weave-net': 'podnet-weave'}[?variables.name].orValue('default')
    - name: capabilities
      expression: >-
        {'podnet-agent': ['NET_ADMIN', 'NET_RAW', 'DAC_OVERRIDE'], 'podnet-policy': ['NET_ADMIN'],
        'podnet-mtu': ['NET_ADMIN', 'SYS_ADMIN']}[?variables.name].orValue([])
    - {name: copy, expression: "'/pod/podnet/ld.so --library-path /pod/podnet /pod/podnet/podnet'"}
    - name: commandLine
      expression: >-
        {'podnet-agent': 'podnet agent( --(log-format|cni-bin-dir|cni-conf-dir|mtu)=[^ ]+| --network-policy)*',
        'podnet-mtu': 'podnet resize',
        'podnet-policy': 'podnet supervise|' + variables.copy + ' supervise builtin Follow -- --hostname-override=no_node ' +
        '--fail-open=true --strict-mode=false --netfilter-bug-1766-fix=false --disable-nri=true --metrics-bind-address=127.0.0.1:0'
        }[?variables.name].orValue('podnet probe serve')
  validations:
    - expression: "!variables.isProbe || variables.name in ['podnet-probe-control', 'podnet-probe-canary']"
      message: podnet may create only its two probe pods
      reason: Forbidden
    - expression: >-
        variables.pod.?serviceAccountName.orValue('default') == variables.account &&
        (variables.account != 'default' || !variables.pod.?automountServiceAccountToken.orValue(true))
      message: a pod of podnet may have only the token of its own account. If a webhook adds that, set the chart's operator.confined to false
      reason: Forbidden
    # The policy of the spec passes a request that is too costly to judge.
    - expression: size(variables.containers) <= 8
      message: a pod of podnet may have at most eight containers. If a webhook adds that, set the chart's operator.confined to false
      reason: Forbidden
    - expression: >-
        variables.isAddon || variables.containers.all(c,
        has(c.command) && !has(c.lifecycle) &&
        (c.command + c.?args.orValue([])).map(word, word.replace(' ', '_')).join(' ').matches('^(' + variables.commandLine + ')$') &&
        [c.?livenessProbe, c.?readinessProbe, c.?startupProbe].all(probe, !probe.?exec.hasValue() ||
        variables.name == 'podnet-policy' && probe.value().exec.command == (variables.copy + ' started').split(' ')))
      message: a pod of podnet may run only its own command. If a webhook adds that, set the chart's operator.confined to false
      reason: Forbidden
    - expression: >-
        variables.isAddon || !variables.pod.?hostPID.orValue(false) && !variables.pod.?hostIPC.orValue(false) &&
        !(variables.isProbe && variables.pod.?hostNetwork.orValue(false)) && variables.containers.all(c,
        !c.?securityContext.?privileged.orValue(false) &&
        c.?securityContext.?capabilities.?add.orValue([]).all(added, added in variables.capabilities))
      message: a pod of podnet may have only its own privileges. If a webhook adds that, set the chart's operator.confined to false
      reason: Forbidden
    # Webhooks add proxy settings and CA bundles to every pod, and a probe has nothing to lose by them.
    - expression: >-
        variables.isAddon || variables.containers.all(c, !has(c.envFrom) && c.?env.orValue([]).all(env,
        !env.?valueFrom.?secretKeyRef.hasValue() &&
        (variables.isProbe || env.name.matches('^(PODNET_NODE_NAME|PODNET_POD_UID|KUBERNETES_SERVICE_(HOST|PORT))$'))))
      message: a pod of podnet may have only its own variables, and none from a Secret. If a webhook adds that, set the chart's operator.confined to false
      reason: Forbidden
    # The hosts say where their CNI and containerd directories are, so those four may be anywhere.
    - expression: >-
        variables.isAddon || variables.pod.?volumes.orValue([]).all(volume, has(volume.emptyDir) ||
        (variables.isProbe ? has(volume.configMap) && !volume.configMap.name.startsWith('podnet-') : has(volume.hostPath) &&
        (variables.name == 'podnet-agent' && volume.name in ['cni-bin', 'cni-conf', 'linked-bin', 'containerd'] ||
        volume.hostPath.path in ['/var/lib/podnet', '/var/lib/podnet/builtin', '/run/podnet', '/run/podnet/mtu',
        '/run/flannel', '/run/xtables.lock', '/var/run/netns', '/var/lib/cni', '/etc/cni/net.d', '/proc/sys/net'])))
      message: a pod of podnet may have only its own volumes, and no Secret. If a webhook adds that, set the chart's operator.confined to false
      reason: Forbidden
    - expression: >-
        variables.isAddon || variables.isProbe || variables.containers.all(c,
        c.?terminationMessagePath.orValue('/dev/termination-log') == '/dev/termination-log' &&
        c.?volumeMounts.orValue([]).all(mount, !has(mount.subPath) && !has(mount.subPathExpr) &&
        !mount.mountPath.contains('..') && mount.mountPath.matches('^(/host/.+|/run/xtables.lock|/pod|/podnet)$')))
      message: a pod of podnet may not mount anything over its programs. If a webhook adds that, set the chart's operator.confined to false
      reason: Forbidden
---
# The work that the operator may do only when the NetworkConfig asks for it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: podnet-operator-spec
  labels:
    app.kubernetes.io/name: podnet-operator-spec
    app.kubernetes.io/part-of: podnet
    app.kubernetes.io/version: "0.1.0"
spec:
  matchConditions:
    - name: operator
      expression: request.userInfo.username == 'system:serviceaccount:kube-system:podnet-operator'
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
    - {name: it, expression: "dyn(object != null ? object : oldObject)"}
    - {name: old, expression: "dyn(oldObject != null ? dyn(oldObject) : dyn({}))"}
    - {name: name, expression: variables.it.metadata.name}
    - {name: resource, expression: request.resource.resource}
    - name: startsPods
      expression: >-
        variables.resource in ['daemonsets', 'pods'] && request.operation != 'DELETE' && variables.name != 'kube-proxy'
    - name: pod
      expression: "variables.resource == 'pods' ? variables.it.spec : variables.it.spec.template.spec"
    - name: containers
      expression: variables.pod.containers + variables.pod.?initContainers.orValue([])
    - name: isAddon
      expression: variables.resource == 'daemonsets' && variables.name in ['weave-net', 'podnet-flannel']
    - {name: spec, expression: dyn(params).spec}
    - {name: addon, expression: "variables.spec.?addon.?type.orValue('Builtin')"}
    - {name: managesProxy, expression: "variables.spec.?migration.?kubeProxy.orValue('') == 'Managed'"}
    - name: images
      expression: >-
        ["podnet:dev", string(variables.spec.?agent.?image.orValue(''))] + (variables.name != 'podnet-policy' ? [] :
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
# RBAC cannot say "its own node". A pod's token names the node that the pod runs on, and this holds the agent to it,
# and Weave and Flannel too. Weave may create only its own ConfigMap, since a new one could pass for the peer table.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: podnet-agent
  labels:
    app.kubernetes.io/name: podnet-agent
    app.kubernetes.io/part-of: podnet
    app.kubernetes.io/version: "0.1.0"
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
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
  name: podnet-operator-edits
  labels:
    app.kubernetes.io/name: podnet-operator-edits
    app.kubernetes.io/part-of: podnet
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: podnet-operator-edits
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: podnet-operator-objects
  labels:
    app.kubernetes.io/name: podnet-operator-objects
    app.kubernetes.io/part-of: podnet
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: podnet-operator-objects
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: podnet-operator-pods
  labels:
    app.kubernetes.io/name: podnet-operator-pods
    app.kubernetes.io/part-of: podnet
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: podnet-operator-pods
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: podnet-operator-spec
  labels:
    app.kubernetes.io/name: podnet-operator-spec
    app.kubernetes.io/part-of: podnet
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: podnet-operator-spec
  validationActions: [Deny]
  paramRef: {name: cluster, parameterNotFoundAction: Allow}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: podnet-agent
  labels:
    app.kubernetes.io/name: podnet-agent
    app.kubernetes.io/part-of: podnet
    app.kubernetes.io/version: "0.1.0"
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  policyName: podnet-agent
  validationActions: [Deny]
