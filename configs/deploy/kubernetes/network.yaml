# No pod of the namespace takes a connection that a policy below does not allow. So an engine with
# labels that they do not know is closed to everyone, and not open to everyone.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: safekv-namespace
spec:
  podSelector: {}
  policyTypes: [Ingress]
---
# SafeKV's pods reach the cluster's DNS and what the policies below allow. That shuts out the
# internet and the cloud's metadata service.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: safekv-default
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/part-of: safekv}
  policyTypes: [Egress]
  egress:
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
          podSelector:
            matchLabels: {k8s-app: kube-dns}
      ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
---
# One list, so that its policies can share the selector of the engines.
apiVersion: v1
kind: List
items:
  # Whoever reaches an engine directly chooses their own salt, so only the gateway and Tier 3 may.
  # Engines and routers reach each other on any port, for multi-node serving and KV transfer.
  - apiVersion: networking.k8s.io/v1
    kind: NetworkPolicy
    metadata:
      name: safekv-engine
    spec:
      podSelector: &engines
        matchExpressions:
          - key: app.kubernetes.io/component
            operator: In
            values:
              - engine
              # KServe sets this label itself.
              - llminferenceservice-router-scheduler
              - llminferenceservice-workload
              - llminferenceservice-workload-leader
              - llminferenceservice-workload-leader-prefill
              - llminferenceservice-workload-prefill
              - llminferenceservice-workload-worker
              - llminferenceservice-workload-worker-prefill
      policyTypes: [Ingress]
      ingress:
        - from:
            - podSelector:
                matchExpressions:
                  - key: app.kubernetes.io/component
                    operator: In
                    values: [gateway, detector, ray]
          ports: [{port: 8000}]
        - from: [{podSelector: *engines}]
  - apiVersion: networking.k8s.io/v1
    kind: NetworkPolicy
    metadata:
      name: safekv-gateway
    spec:
      podSelector:
        matchLabels: {app.kubernetes.io/component: gateway}
      policyTypes: [Ingress, Egress]
      ingress:
        - ports: [{port: 8080}]
      egress:
        - to: [{podSelector: *engines}]
          ports: [{port: 8000}]
  # Ray's processes take ports at random. The detector's pod is one of its nodes.
  - apiVersion: networking.k8s.io/v1
    kind: NetworkPolicy
    metadata:
      name: safekv-ray
    spec:
      podSelector: &ray-nodes
        matchExpressions:
          - {key: app.kubernetes.io/component, operator: In, values: [detector, ray]}
      policyTypes: [Ingress, Egress]
      ingress:
        - from: [{podSelector: *ray-nodes}]
      egress:
        - to: [{podSelector: *ray-nodes}]
        - to: [{podSelector: *engines}]
          ports: [{port: 8000}]
  - apiVersion: networking.k8s.io/v1
    kind: NetworkPolicy
    metadata:
      name: safekv-detector
    spec:
      podSelector:
        matchLabels: {app.kubernetes.io/component: detector}
      policyTypes: [Ingress]
      ingress:
        - from: [{podSelector: *engines}]
          ports: [{port: 5570}]
        - from:
            - namespaceSelector:
                matchLabels: {kubernetes.io/metadata.name: monitoring}
          ports: [{port: 8081}]
