{{- $image := include "podnet.image" . }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "podnet.metadata" (list . "podnet-operator") | nindent 2 }}
  namespace: kube-system
spec:
  replicas: {{ .Values.operator.replicas }}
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
        {{- merge (dict "kubernetes.io/os" "linux") .Values.operator.nodeSelector | toYaml | nindent 8 }}
      tolerations:
        - {key: node.kubernetes.io/not-ready, operator: Exists}
        - {key: node.kubernetes.io/network-unavailable, operator: Exists}
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
        - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
        - {key: node-role.kubernetes.io/control-plane, operator: Exists}
        - {key: CriticalAddonsOnly, operator: Exists}
        - {key: podnet.dev/not-ready, operator: Exists}
        - {key: podnet.dev/moving, operator: Exists}
        {{- with .Values.operator.tolerations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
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
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: operator
          image: {{ $image | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy | default "IfNotPresent" }}
          command: [podnet]
          args:
            - operator
            - {{ print "--image=" $image | quote }}
            - --image-pull-policy={{ .Values.image.pullPolicy | default "IfNotPresent" }}
            - --log-format={{ .Values.logFormat }}
            - --metrics-port={{ .Values.metrics.port }}
            {{- if include "podnet.exposed" . }}
            - --metrics-address=$(POD_IP)
            {{- end }}
            {{- range .Values.imagePullSecrets }}
            - {{ print "--image-pull-secret=" .name | quote }}
            {{- end }}
            {{- with .Values.apiServer.host }}
            - {{ print "--api-server-host=" . | quote }}
            - --api-server-port={{ $.Values.apiServer.port | default 6443 }}
            {{- end }}
          env:
            - name: PODNET_IDENTITY
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            {{- with .Values.apiServer.host }}
            - {name: KUBERNETES_SERVICE_HOST, value: {{ quote . }}}
            - {name: KUBERNETES_SERVICE_PORT, value: {{ $.Values.apiServer.port | default 6443 | quote }}}
            {{- end }}
          {{- $endpoint := dict "port" .Values.metrics.port }}
          {{- if not (include "podnet.exposed" .) }}
          {{- $_ := set $endpoint "host" "127.0.0.1" }}
          {{- end }}
          readinessProbe:
            httpGet: {{ merge (dict "path" "/readyz") $endpoint | toJson }}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {{ merge (dict "path" "/healthz") $endpoint | toJson }}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            {{- toYaml .Values.operator.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
