# An aggregator, and an agent on each node. docs/kubernetes.md shows how to name your image and make
# the Secrets that these expect.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: gpuroll
resources:
  - namespace.yaml
  - rbac.yaml
  - aggregator.yaml
  - agent.yaml
configMapGenerator:
  - name: gpuroll-aggregator
    files: [aggregator.conf]
  - name: gpuroll-agent
    files: [agent.conf]
