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
