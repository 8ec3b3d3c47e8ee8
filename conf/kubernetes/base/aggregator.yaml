apiVersion: v1
kind: Service
metadata:
  name: gpuroll-aggregator
spec:
  selector:
    app.kubernetes.io/name: gpuroll-aggregator
  ports:
    - {name: reports, port: 7610}
    - {name: queries, port: 7611}
    - {name: subscribers, port: 7612}
    - {name: http, port: 7613}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: gpuroll-aggregator
spec:
  serviceName: gpuroll-aggregator
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: gpuroll-aggregator
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gpuroll-aggregator
    spec:
      serviceAccountName: gpuroll-aggregator
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 7610
        runAsGroup: 7610
        fsGroup: 7610
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: aggregator
          image: gpuroll
          # The kubelet lets a group read a Secret's files, and gpuroll refuses such a secret key.
          # An init container's copy would get that mode back when the kubelet restarts.
          command:
            - sh
            - -c
            - install -m 600 /etc/gpuroll/secret/* /etc/gpuroll/keys && exec "$0" "$@"
            - gpuroll-aggregator
          args:
            - --config=/etc/gpuroll/settings/aggregator.conf
            - --kubernetes
            - --listen=0.0.0.0
            - --http=0.0.0.0:7613
            - --state-dir=/var/lib/gpuroll
          ports:
            - {name: reports, containerPort: 7610}
            - {name: queries, containerPort: 7611}
            - {name: subscribers, containerPort: 7612}
            - {name: http, containerPort: 7613}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: settings, mountPath: /etc/gpuroll/settings}
            - {name: secret, mountPath: /etc/gpuroll/secret}
            - {name: keys, mountPath: /etc/gpuroll/keys}
            - {name: allowed, mountPath: /etc/gpuroll/keys/allowed}
            - {name: state, mountPath: /var/lib/gpuroll}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: settings
          configMap: {name: gpuroll-aggregator}
        - name: secret
          secret: {secretName: gpuroll-aggregator, defaultMode: 0400}
        - name: keys
          emptyDir: {medium: Memory}
        - name: allowed
          secret: {secretName: gpuroll-allowed}
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 25Gi} # The history takes at most 20G by default.
