# kubectl apply -k configs/deploy/kubernetes. docs/deployment.md lists the two Secrets that it needs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: safekv
resources: [ray.yaml, detector.yaml, gateway.yaml, network.yaml]
images:
  - name: safekv
    newName: registry.example.com/safekv
    newTag: 0.2.0
configMapGenerator:
  # A change of settings gives these a new name, which restarts the pods.
  - name: safekv-detector
    files: [settings/detector.yaml]
  - name: safekv-gateway
    files: [settings/gateway.yaml]
  # This one keeps its name, so the running detector reloads it.
  - name: safekv-rules
    files: [settings/rules.yaml]
    options: {disableNameSuffixHash: true}
