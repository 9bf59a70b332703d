# Teaches Argo CD the health of a NebulaCluster:
#
#   kubectl patch configmap argocd-cm -n argocd --patch-file config/argocd-health.yaml
data:
  resource.customizations.health.apps.nebula-graph.io_NebulaCluster: |
    if obj.status == nil or obj.status.observedGeneration ~= obj.metadata.generation then
      return { status = "Progressing", message = "the operator has not seen this spec yet" }
    end
    local conditions = {}
    for _, condition in ipairs(obj.status.conditions or {}) do
      conditions[condition.type] = condition
    end
    local ready, degraded = conditions.Ready or {}, conditions.Degraded or {}
    if degraded.status == "True" then
      return { status = "Degraded", message = degraded.message }
    elseif obj.spec.paused or obj.spec.suspend then
      return { status = "Suspended", message = ready.message }
    elseif ready.status == "True" then
      return { status = "Healthy", message = ready.message }
    end
    return { status = "Progressing", message = ready.message }
