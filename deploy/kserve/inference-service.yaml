apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: pumps
spec:
  predictor:
    model:
      modelFormat: {name: latentd}
      protocolVersion: v2
      storageUri: s3://bucket/models/pumps
      # This serves HTTP. For gRPC, add:
      # ports: [{name: h2c, containerPort: 9000, protocol: TCP}]
