apiVersion: v1
kind: Namespace
metadata:
  name: gpuroll
  labels:
    pod-security.kubernetes.io/enforce: privileged # For the agent.
