# A service with a gateway in each of its pods. Set the two images, and create the Secret:
#   kubectl create secret generic payments-onceward --from-literal=store=URL --from-literal=admin-token=TOKEN
apiVersion: v1
kind: ConfigMap
metadata:
  name: payments-onceward
data:
  onceward.yaml: |
    listen: :8080
    admin: :8081
    store: ${ONCEWARD_STORE}
    upstreams: [http://127.0.0.1:9000]
    spool_dir: ${SPOOL_DIR}
    drain_delay: 10s
    grace: 70s
    log: {format: json}
    routes:
      - match: POST /payments
        require_key: true
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: payments
spec:
  replicas: 3
  selector:
    matchLabels: {app: payments}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: {app: payments}
    spec:
      terminationGracePeriodSeconds: 100  # drain_delay + grace + 20 s to record results and stop the service
      initContainers:
        # With restartPolicy Always, the service starts before the gateway and stops after it.
        - name: service
          image: example.com/payments:1
          restartPolicy: Always
          startupProbe:
            httpGet: {path: /healthz, port: 9000}
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /healthz, port: 9000}
            periodSeconds: 2
      containers:
        - name: onceward
          image: example.com/onceward:1
          args: [gateway, --config, /etc/onceward/onceward.yaml]
          env:
            - name: ONCEWARD_STORE
              valueFrom:
                secretKeyRef: {name: payments-onceward, key: store}
            - name: ONCEWARD_ADMIN_TOKEN
              valueFrom:
                secretKeyRef: {name: payments-onceward, key: admin-token}
            - name: SPOOL_DIR
              value: /spool
          ports:
            - {name: http, containerPort: 8080}
            - {name: admin, containerPort: 8081}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            initialDelaySeconds: 15
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 512Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: config, mountPath: /etc/onceward, readOnly: true}
            - {name: spool, mountPath: /spool}
      volumes:
        - name: config
          configMap: {name: payments-onceward}
        - name: spool
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: payments
spec:
  selector: {app: payments}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: payments
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: payments}
