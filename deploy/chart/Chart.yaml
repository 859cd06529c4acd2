apiVersion: v2
name: latentd
description: Serves a latentd model, and runs its batch and training jobs
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
