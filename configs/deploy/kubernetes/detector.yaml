apiVersion: apps/v1
kind: Deployment
metadata:
  name: safekv-detector
spec:
  # Votes are counted in one process, and one process writes the audit log. The tiers scale on Ray.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      app.kubernetes.io/part-of: safekv
      app.kubernetes.io/component: detector
  template:
    metadata:
      labels:
        app.kubernetes.io/part-of: safekv
        app.kubernetes.io/component: detector
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: detector
          image: safekv
          # A Ray driver must be on a node of its cluster, so the pod joins as one with no CPUs.
          command: [tini, --, sh, -ec]
          args:
            - |
              ray start --address=safekv-ray-head-svc:6379 --node-ip-address="$POD_IP" \
                --num-cpus=0 --object-store-memory=100000000
              exec safekv detector --config /etc/safekv/detector.yaml
          ports:
            - {name: link, containerPort: 5570}
            - {name: admin, containerPort: 8081}
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - {name: RAY_AUTH_MODE, value: token}
            - name: RAY_AUTH_TOKEN
              valueFrom: {secretKeyRef: {name: safekv, key: ray-token}}
            - name: SALT_SECRET
              valueFrom: {secretKeyRef: {name: safekv, key: salt-secret}}
            - name: LINK_SECRET
              valueFrom: {secretKeyRef: {name: safekv, key: link-secret}}
            - name: ADMIN_TOKEN
              valueFrom: {secretKeyRef: {name: safekv, key: admin-token}}
            - name: READ_TOKEN
              valueFrom: {secretKeyRef: {name: safekv, key: read-token}}
            - name: AUDIT_KEY
              valueFrom: {secretKeyRef: {name: safekv, key: audit-key}}
            - name: ENGINE_KEY
              valueFrom: {secretKeyRef: {name: safekv, key: engine-key}}
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 2Gi}
          startupProbe:
            httpGet: {path: /health, port: admin}
            periodSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /health, port: admin}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /ready, port: admin}
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/safekv/detector.yaml, subPath: detector.yaml}
            # The whole folder: a file that is mounted by `subPath` never changes.
            - {name: rules, mountPath: /etc/safekv/rules}
            - {name: keys, mountPath: /etc/safekv/keys}
            - {name: audit, mountPath: /var/lib/safekv}
            - {name: state, mountPath: /var/lib/safekv-state}
            - {name: tmp, mountPath: /tmp}
            - {name: shared-memory, mountPath: /dev/shm}
      volumes:
        - {name: settings, configMap: {name: safekv-detector}}
        - {name: rules, configMap: {name: safekv-rules}}
        - {name: keys, secret: {secretName: safekv-keys}}
        - {name: audit, persistentVolumeClaim: {claimName: safekv-audit}}
        - {name: state, persistentVolumeClaim: {claimName: safekv-state}}
        - {name: tmp, emptyDir: {}}
        - {name: shared-memory, emptyDir: {medium: Memory, sizeLimit: 256Mi}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: safekv-audit
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 20Gi}
---
# Apart from the audit log, so that a full log cannot keep a demotion from being stored.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: safekv-state
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 2Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: safekv-detector
spec:
  # A detector that has lost a tier must still be scraped, and still take a demotion.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/part-of: safekv
    app.kubernetes.io/component: detector
  ports:
    - {name: link, port: 5570, targetPort: link}
    - {name: admin, port: 8081, targetPort: admin}
