apiVersion: v2
name: nebula-operator
description: A Kubernetes operator for NebulaGraph
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
