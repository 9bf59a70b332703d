apiVersion: v2
name: nebula-cluster
description: A NebulaGraph cluster, run by nebula-operator
type: application
version: 0.1.0
appVersion: v3.8.0
kubeVersion: ">=1.30.0-0"
