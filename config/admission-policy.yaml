# Enforces two annotations of a NebulaCluster, with no webhook. Needs Kubernetes 1.30 or later.
#
#   nebula-graph.io/ha-mode: "true"            at least 2 graphd, 3 metad and 3 storaged
#   nebula-graph.io/delete-protection: "true"  the cluster cannot be deleted
#
# It also keeps backups and restores from giving their authors rights that they lack.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nebula-ha-mode
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [apps.nebula-graph.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [nebulaclusters]
  matchConditions:
    - name: in-ha-mode
      expression: object.metadata.?annotations[?'nebula-graph.io/ha-mode'].orValue('') == 'true'
  variables:
    - name: least
      expression: "{'graphd': 2, 'metad': 3, 'storaged': 3}"
    - name: wasOn
      expression: >-
        oldObject != null &&
        oldObject.metadata.?annotations[?'nebula-graph.io/ha-mode'].orValue('') == 'true'
    # A cluster that predates this policy may stay too small, so that its finalizer can be written.
    - name: tooFew
      expression: >-
        ['graphd', 'metad', 'storaged'].filter(c,
          object.spec[c].replicas < variables.least[c] &&
          !(variables.wasOn && object.spec[c].replicas >= oldObject.spec[c].replicas))
  validations:
    - expression: size(variables.tooFew) == 0
      messageExpression: >-
        'nebula-graph.io/ha-mode needs ' +
        variables.tooFew.map(c, 'spec.' + c + '.replicas of ' + string(variables.least[c]) + ' or more').join(', and ') +
        '; raise the count, or remove the annotation'
      message: nebula-graph.io/ha-mode needs at least 2 graphd, 3 metad and 3 storaged
    - expression: >-
        oldObject == null || variables.wasOn ||
        variables.least.all(c, oldObject.spec[c].replicas >= variables.least[c])
      message: >-
        nebula-graph.io/ha-mode can be turned on only for a cluster that already has 2 graphd,
        3 metad and 3 storaged; scale it first, then annotate it
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nebula-ha-mode
spec:
  policyName: nebula-ha-mode
  validationActions: [Deny]
---
# A Scale has no annotations, so the clusters of its namespace are read as parameters.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nebula-ha-mode-scale
spec:
  failurePolicy: Fail
  paramKind:
    apiVersion: apps.nebula-graph.io/v1alpha1
    kind: NebulaCluster
  matchConstraints:
    resourceRules:
      - apiGroups: [apps.nebula-graph.io]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [nebulaclusters/scale]
  validations:
    - expression: >-
        params.metadata.name != request.name ||
        params.metadata.?annotations[?'nebula-graph.io/ha-mode'].orValue('') != 'true' ||
        object.?spec.?replicas.orValue(0) >= 2 ||
        object.?spec.?replicas.orValue(0) >= oldObject.?spec.?replicas.orValue(0)
      message: >-
        nebula-graph.io/ha-mode needs spec.graphd.replicas of 2 or more; raise the count, or remove
        the annotation
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nebula-ha-mode-scale
spec:
  policyName: nebula-ha-mode-scale
  paramRef:
    selector: {}
    parameterNotFoundAction: Allow
  validationActions: [Deny]
---
# A finalizer could not do this: a foreground deletion removes the pods first.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nebula-delete-protection
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [apps.nebula-graph.io]
        apiVersions: ["*"]
        operations: [DELETE]
        resources: [nebulaclusters]
  validations:
    # A deletion that has begun cannot be undone, and the garbage collector must finish it.
    - expression: >-
        has(oldObject.metadata.deletionTimestamp) ||
        oldObject.metadata.?annotations[?'nebula-graph.io/delete-protection'].orValue('') != 'true'
      reason: Forbidden
      messageExpression: >-
        'the cluster is protected from deletion; to delete it, first run: kubectl annotate nebulacluster -n ' +
        request.namespace + ' ' + oldObject.metadata.name + ' nebula-graph.io/delete-protection-'
      message: the cluster is protected by its nebula-graph.io/delete-protection annotation
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nebula-delete-protection
spec:
  policyName: nebula-delete-protection
  validationActions: [Deny]
---
# The operator creates the cluster and the Jobs, with its own rights.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nebula-backup-rights
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [apps.nebula-graph.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [nebulabackups, nebulacronbackups, nebularestores]
  matchConditions:
    - name: spec-is-new
      expression: oldObject == null || oldObject.spec != object.spec
  variables:
    - name: jobs
      expression: "request.kind.kind == 'NebulaCronBackup' ? object.spec.backupTemplate : object.spec"
    - name: podFields
      expression: >-
        ['serviceAccountName', 'env', 'podAnnotations', 'initContainers', 'sidecarContainers', 'volumes']
          .filter(field, field in variables.jobs && size(variables.jobs[field]) > 0)
  validations:
    - expression: >-
        request.kind.kind != 'NebulaRestore' ||
        authorizer.group('apps.nebula-graph.io').resource('nebulaclusters')
          .namespace(request.namespace).check('create').allowed()
      reason: Forbidden
      message: a restore creates a NebulaCluster, so it takes the right to create one in this namespace
    - expression: >-
        size(variables.podFields) == 0 ||
        authorizer.group('').resource('pods').namespace(request.namespace).check('create').allowed() ||
        authorizer.group('apps.nebula-graph.io').resource('nebulaclusters')
          .namespace(request.namespace).check('create').allowed()
      reason: Forbidden
      messageExpression: >-
        'setting ' + variables.podFields.join(', ') +
        ' takes the right to create pods or NebulaClusters in this namespace'
      message: these settings of the Jobs take the right to create pods or NebulaClusters
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nebula-backup-rights
spec:
  policyName: nebula-backup-rights
  validationActions: [Deny]
