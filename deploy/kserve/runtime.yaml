apiVersion: serving.kserve.io/v1alpha1
kind: ClusterServingRuntime
metadata:
  name: latentd
spec:
  annotations:
    prometheus.kserve.io/port: "8080"
    prometheus.kserve.io/path: /metrics
  supportedModelFormats:
    - {name: latentd, version: "1", autoSelect: true}
  protocolVersions: [v2, grpc-v2]
  containers:
    - name: kserve-container
      image: latentd:0.1.0-cpu
      command: [latentd]
      args:
        - serve
        - "{{.Name}}=/mnt/models"
        - --host=0.0.0.0
        - --grpc-port=9000
        - --http-port=8080
        - --drain-delay=5
        # KServe's gateway decides who may call. To check tokens here too, set LATENTD_TOKEN_FILE.
        - --allow-unauthenticated
      resources:
        requests: {cpu: "1", memory: 512Mi}
        limits: {cpu: "2", memory: 2Gi}
      securityContext:
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
