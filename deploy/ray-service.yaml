# From 2 to 8 GPUs behind the Service farop-serve-svc:8000. It needs the KubeRay operator, in a version that has
# authOptions. Push the Dockerfile's `cluster` target and name it below, then:
#   kubectl create secret generic farop --from-literal=token=$(openssl rand -hex 24)
#   kubectl apply -f deploy/ray-service.yaml
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: farop
spec:
  serveConfigV2: |
    http_options:
      host: 0.0.0.0
      port: 8000
      keep_alive_timeout_s: 75
    logging_config:
      enable_access_log: false # It would show tensors' ids. The replicas keep their own.
    applications:
      - name: farop
        import_path: farop_service.cluster.application:build
        args: # The flags of `farop cluster`.
          device: gpu
          replicas: 2
          max_replicas: 8
  rayClusterConfig:
    rayVersion: "2.61.0"
    enableInTreeAutoscaling: true
    authOptions:
      mode: token # Whoever can use Ray's own ports can run code.
    headGroupSpec:
      rayStartParams: {}
      template:
        spec:
          enableServiceLinks: false # A Service named farop would set FAROP_PORT to tcp://...
          securityContext: &unprivileged-pod
            runAsNonRoot: true
            runAsUser: 10001
            runAsGroup: 10001
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: ray-head
              image: farop-cluster:0.1.0
              env:
                - &token
                  name: FAROP_TOKEN
                  valueFrom:
                    secretKeyRef: {name: farop, key: token}
                - {name: NVIDIA_VISIBLE_DEVICES, value: void} # On a GPU node, the head would otherwise get them all.
                - {name: RAY_SERVE_FORCE_STOP_UNHEALTHY_REPLICAS, value: "1"} # A frozen one would keep its GPU.
              ports:
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - {name: serve, containerPort: 8000}
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {cpu: "2", memory: 8Gi}
              securityContext: &unprivileged-container
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 2
        minReplicas: 2
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            enableServiceLinks: false
            securityContext: *unprivileged-pod
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: ray-worker
                image: farop-cluster:0.1.0
                env:
                  - *token
                resources:
                  requests: {cpu: "4", memory: 24Gi}
                  limits: {cpu: "4", memory: 24Gi, nvidia.com/gpu: "1"}
                securityContext: *unprivileged-container
