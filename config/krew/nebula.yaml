# .ci/package-manifests fills in the version, the addresses and the checksums.
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: nebula
spec:
  version: v@VERSION@
  homepage: "@HOMEPAGE@"
  shortDescription: Inspect and change NebulaGraph clusters
  description: |
    Shows what a NebulaCluster is doing and what a change would do to it.
    It also scales, restarts and backs up clusters, and opens a console.
  caveats: |
    It needs nebula-operator of the same version in the Kubernetes cluster.
  platforms:
    - selector:
        matchLabels: {os: linux, arch: amd64}
      uri: "@DOWNLOADS@/kubectl-nebula-linux-amd64.tar.gz"
      sha256: "@SHA256_amd64@"
      bin: kubectl-nebula
    - selector:
        matchLabels: {os: linux, arch: arm64}
      uri: "@DOWNLOADS@/kubectl-nebula-linux-arm64.tar.gz"
      sha256: "@SHA256_arm64@"
      bin: kubectl-nebula
