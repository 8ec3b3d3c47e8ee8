# Gives the aggregator the right to cordon nodes. It uses that only with the setting `cordon = "on"`.
# RBAC has no narrower right than to patch a node, which covers its labels and taints too.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: ClusterRole, name: gpuroll-aggregator}
    patch: |
      - op: add
        path: /rules/-
        value: {apiGroups: [""], resources: [nodes], verbs: [patch]}
