apiVersion: apps/v1
kind: Deployment
metadata:
  name: safekv-gateway
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/part-of: safekv
      app.kubernetes.io/component: gateway
  template:
    metadata:
      labels:
        app.kubernetes.io/part-of: safekv
        app.kubernetes.io/component: gateway
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The pause below, and 25 s for replies that are under way.
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: gateway
          image: safekv
          command: [safekv, gateway, --config, /etc/safekv/gateway.yaml]
          ports:
            - {name: http, containerPort: 8080}
          env:
            - name: SALT_SECRET
              valueFrom: {secretKeyRef: {name: safekv, key: salt-secret}}
            - name: ENGINE_KEY
              valueFrom: {secretKeyRef: {name: safekv, key: engine-key}}
            - name: READ_TOKEN
              valueFrom: {secretKeyRef: {name: safekv, key: read-token}}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 1Gi}
          readinessProbe:
            httpGet: {path: /health, port: http}
          livenessProbe:
            httpGet: {path: /health, port: http}
            initialDelaySeconds: 10
            timeoutSeconds: 5
          lifecycle:
            # Requests keep coming until every node has heard that the pod is leaving.
            preStop: {exec: {command: [sleep, "5"]}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/safekv/gateway.yaml, subPath: gateway.yaml}
            - {name: keys, mountPath: /etc/safekv/keys}
      volumes:
        - {name: settings, configMap: {name: safekv-gateway}}
        - {name: keys, secret: {secretName: safekv-keys}}
---
apiVersion: v1
kind: Service
metadata:
  name: safekv-gateway
spec:
  selector:
    app.kubernetes.io/part-of: safekv
    app.kubernetes.io/component: gateway
  ports:
    - {name: http, port: 8080, targetPort: http}
---
# Your own engine pods, by this label. With a router, select its pods alone.
apiVersion: v1
kind: Service
metadata:
  name: safekv-engine
spec:
  selector:
    app.kubernetes.io/component: engine
  ports:
    - {name: http, port: 8000}
