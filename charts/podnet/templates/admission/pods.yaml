{{- if include "podnet.confined" . }}
{{- $fix := "If a webhook adds that, set the chart's operator.confined to false" }}
# The pods that the operator starts have only podnet's own commands, accounts and rights on the host.
{{ include "podnet.policy" (list . "podnet-operator-pods") }}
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
    {{- include "podnet.requestVariables" . | nindent 4 }}
    {{- include "podnet.podVariables" . | nindent 4 }}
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
      message: a pod of podnet may have only the token of its own account. {{ $fix }}
      reason: Forbidden
    # The policy of the spec passes a request that is too costly to judge.
    - expression: size(variables.containers) <= 8
      message: a pod of podnet may have at most eight containers. {{ $fix }}
      reason: Forbidden
    - expression: >-
        variables.isAddon || variables.containers.all(c,
        has(c.command) && !has(c.lifecycle) &&
        (c.command + c.?args.orValue([])).map(word, word.replace(' ', '_')).join(' ').matches('^(' + variables.commandLine + ')$') &&
        [c.?livenessProbe, c.?readinessProbe, c.?startupProbe].all(probe, !probe.?exec.hasValue() ||
        variables.name == 'podnet-policy' && probe.value().exec.command == (variables.copy + ' started').split(' ')))
      message: a pod of podnet may run only its own command. {{ $fix }}
      reason: Forbidden
    - expression: >-
        variables.isAddon || !variables.pod.?hostPID.orValue(false) && !variables.pod.?hostIPC.orValue(false) &&
        !(variables.isProbe && variables.pod.?hostNetwork.orValue(false)) && variables.containers.all(c,
        !c.?securityContext.?privileged.orValue(false) &&
        c.?securityContext.?capabilities.?add.orValue([]).all(added, added in variables.capabilities))
      message: a pod of podnet may have only its own privileges. {{ $fix }}
      reason: Forbidden
    # Webhooks add proxy settings and CA bundles to every pod, and a probe has nothing to lose by them.
    - expression: >-
        variables.isAddon || variables.containers.all(c, !has(c.envFrom) && c.?env.orValue([]).all(env,
        !env.?valueFrom.?secretKeyRef.hasValue() &&
        (variables.isProbe || env.name.matches('^(PODNET_NODE_NAME|PODNET_POD_UID|KUBERNETES_SERVICE_(HOST|PORT))$'))))
      message: a pod of podnet may have only its own variables, and none from a Secret. {{ $fix }}
      reason: Forbidden
    # The hosts say where their CNI and containerd directories are, so those four may be anywhere.
    - expression: >-
        variables.isAddon || variables.pod.?volumes.orValue([]).all(volume, has(volume.emptyDir) ||
        (variables.isProbe ? has(volume.configMap) && !volume.configMap.name.startsWith('podnet-') : has(volume.hostPath) &&
        (variables.name == 'podnet-agent' && volume.name in ['cni-bin', 'cni-conf', 'linked-bin', 'containerd'] ||
        volume.hostPath.path in ['/var/lib/podnet', '/var/lib/podnet/builtin', '/run/podnet', '/run/podnet/mtu',
        '/run/flannel', '/run/xtables.lock', '/var/run/netns', '/var/lib/cni', '/etc/cni/net.d', '/proc/sys/net'])))
      message: a pod of podnet may have only its own volumes, and no Secret. {{ $fix }}
      reason: Forbidden
    - expression: >-
        variables.isAddon || variables.isProbe || variables.containers.all(c,
        c.?terminationMessagePath.orValue('/dev/termination-log') == '/dev/termination-log' &&
        c.?volumeMounts.orValue([]).all(mount, !has(mount.subPath) && !has(mount.subPathExpr) &&
        !mount.mountPath.contains('..') && mount.mountPath.matches('^(/host/.+|/run/xtables.lock|/pod|/podnet)$')))
      message: a pod of podnet may not mount anything over its programs. {{ $fix }}
      reason: Forbidden
---
{{ include "podnet.policyBinding" (list . "podnet-operator-pods") }}
{{- end }}
