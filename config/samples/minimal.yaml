# One pod of each daemon, for a first try. It needs a default StorageClass.
apiVersion: apps.nebula-graph.io/v1alpha1
kind: NebulaCluster
metadata:
  name: nebula
spec:
  imagePullPolicy: IfNotPresent
  # root's password is generated into the Secret nebula-root.
  auth: {}
  graphd:
    image: vesoft/nebula-graphd
    version: v3.8.0
  metad:
    image: vesoft/nebula-metad
    version: v3.8.0
    dataVolumeClaim:
      resources:
        requests:
          storage: 2Gi
  storaged:
    image: vesoft/nebula-storaged
    version: v3.8.0
    dataVolumeClaims:
      - resources:
          requests:
            storage: 10Gi
