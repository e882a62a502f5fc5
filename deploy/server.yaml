# One server on one GPU. Push the image and name it below, then:
#   kubectl create secret generic farop --from-literal=token=$(openssl rand -hex 24)
#   kubectl apply -f deploy/server.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: farop
spec:
  replicas: 1 # Resident tensors live in one process. For more GPUs, use ray-service.yaml.
  strategy:
    type: Recreate # A new pod would otherwise wait for the GPU that the old one holds.
  selector:
    matchLabels: {app.kubernetes.io/name: farop}
  template:
    metadata:
      labels: {app.kubernetes.io/name: farop}
    spec:
      enableServiceLinks: false # The Service would set FAROP_PORT to tcp://...
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 30 # Longer than --drain-timeout.
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: farop
          image: farop:0.1.0
          env:
            - {name: FAROP_DEVICE, value: gpu}
            - name: FAROP_TOKEN
              valueFrom:
                secretKeyRef: {name: farop, key: token}
          ports:
            - {name: http, containerPort: 8000}
          resources:
            requests: {cpu: "2", memory: 16Gi}
            limits: {memory: 16Gi, nvidia.com/gpu: "1"}
          startupProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            failureThreshold: 90
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 15
            timeoutSeconds: 10
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: kernels, mountPath: /var/cache/farop}
      volumes:
        - name: kernels
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: farop
spec:
  selector: {app.kubernetes.io/name: farop}
  ports:
    - {name: http, port: 8000, targetPort: http}
