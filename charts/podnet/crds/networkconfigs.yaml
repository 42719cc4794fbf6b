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
