# The Ray cluster on which the tiers run. It needs the KubeRay operator.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: safekv-ray
spec:
  headGroupSpec:
    rayStartParams:
      node-ip-address: $POD_IP
      num-cpus: "0"
      object-store-memory: "100000000"
      # Ray's dashboard would also take jobs.
      include-dashboard: "false"
      # Prompts must never reach a disk. Every node takes this from the head.
      system-config: >-
        '{"automatic_object_spilling_enabled":false,"enable_metrics_collection":false}'
    template:
      metadata: &metadata
        labels:
          app.kubernetes.io/part-of: safekv
          app.kubernetes.io/component: ray
      spec:
        automountServiceAccountToken: false
        securityContext: &pod-security
          runAsNonRoot: true
          seccompProfile: {type: RuntimeDefault}
        containers:
          - name: ray
            image: safekv
            ports:
              - {name: gcs-server, containerPort: 6379}
            env: &env
              - name: POD_IP
                valueFrom: {fieldRef: {fieldPath: status.podIP}}
              - {name: RAY_AUTH_MODE, value: token}
              - name: RAY_AUTH_TOKEN
                valueFrom: {secretKeyRef: {name: safekv, key: ray-token}}
            resources:
              requests: {cpu: 500m, memory: 2Gi}
              limits: {memory: 2Gi}
            # KubeRay's own probes ask the dashboard and its agent, which do not run.
            startupProbe: {tcpSocket: {port: 6379}, periodSeconds: 5, failureThreshold: 60}
            readinessProbe: {tcpSocket: {port: 6379}}
            livenessProbe: {tcpSocket: {port: 6379}}
            securityContext: &security
              allowPrivilegeEscalation: false
              readOnlyRootFilesystem: true
              capabilities: {drop: [ALL]}
            volumeMounts: &mounts
              - {name: tmp, mountPath: /tmp}
        volumes: &volumes
          - {name: tmp, emptyDir: {}}
  workerGroupSpecs:
    - groupName: cpu
      replicas: 2
      minReplicas: 1
      maxReplicas: 32
      rayStartParams: &worker-params
        node-ip-address: $POD_IP
        node-manager-port: "6380"
        object-store-memory: "100000000"
      template:
        metadata: *metadata
        spec:
          automountServiceAccountToken: false
          securityContext: *pod-security
          containers:
            - name: ray
              image: safekv
              env: *env
              resources:
                limits: {cpu: "2", memory: 4Gi}
              startupProbe: &raylet-starts
                tcpSocket: {port: 6380}
                periodSeconds: 5
                failureThreshold: 60
              readinessProbe: &raylet {tcpSocket: {port: 6380}}
              livenessProbe: *raylet
              securityContext: *security
              volumeMounts: *mounts
          volumes: *volumes
    # Optional: raise `replicas`, set `tier2_gpus`, and build the image for CUDA.
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: *worker-params
      template:
        metadata: *metadata
        spec:
          automountServiceAccountToken: false
          securityContext: *pod-security
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: ray
              image: safekv
              env: *env
              resources:
                limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
              startupProbe: *raylet-starts
              readinessProbe: *raylet
              livenessProbe: *raylet
              securityContext: *security
              volumeMounts: *mounts
          volumes: *volumes
