apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gpuroll-agent
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: gpuroll-agent
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gpuroll-agent
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      hostPID: true # Drivers name processes by the host's ids.
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: agent
          image: gpuroll
          command: [gpuroll-agent]
          args:
            - --config=/etc/gpuroll/settings/agent.conf
            - --aggregator=gpuroll-aggregator
            - --node=$(NODE)
            - --sysroot=/host
            # In turn: NVIDIA's GPU Operator, GKE, Ubuntu, RHEL, Debian, and Ubuntu on Arm.
            - "--nvml=\
              /host/run/nvidia/driver/usr/lib/x86_64-linux-gnu/libnvidia-ml.so.1:\
              /host/run/nvidia/driver/usr/lib/aarch64-linux-gnu/libnvidia-ml.so.1:\
              /host/run/nvidia/driver/usr/lib64/libnvidia-ml.so.1:\
              /host/home/kubernetes/bin/nvidia/lib64/libnvidia-ml.so.1:\
              /host/usr/lib/x86_64-linux-gnu/libnvidia-ml.so.1:\
              /host/usr/lib64/libnvidia-ml.so.1:\
              /host/usr/lib/x86_64-linux-gnu/nvidia/current/libnvidia-ml.so.1:\
              /host/usr/lib/aarch64-linux-gnu/libnvidia-ml.so.1"
          env:
            - name: NODE
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          resources:
            requests: {cpu: 10m, memory: 64Mi}
          securityContext:
            privileged: true # To open every GPU without taking one from the scheduler.
            runAsUser: 0
            readOnlyRootFilesystem: true
          volumeMounts:
            # For /sys, /proc, the kernel's log, NVML and the kubelet's checkpoint. A driver's
            # container may mount its files after this pod has started.
            - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            - {name: settings, mountPath: /etc/gpuroll/settings}
            - {name: keys, mountPath: /etc/gpuroll/keys}
            - {name: state, mountPath: /var/lib/gpuroll}
      volumes:
        - name: host
          hostPath: {path: /, type: Directory}
        - name: settings
          configMap: {name: gpuroll-agent}
        - name: keys
          secret: {secretName: gpuroll-agent, defaultMode: 0400}
        - name: state
          hostPath: {path: /var/lib/gpuroll, type: DirectoryOrCreate}
