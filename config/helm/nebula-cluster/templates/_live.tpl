{{- /* What an upgrade takes from the cluster that exists, so that the same values change nothing. */}}

{{/* The NebulaCluster, as JSON. It is empty on a first install, for `helm template` and in Argo CD. */}}
{{- define "cluster.live" -}}
{{- $live := dict }}
{{- if .Capabilities.APIVersions.Has "apps.nebula-graph.io/v1alpha1" }}
{{- $live = lookup "apps.nebula-graph.io/v1alpha1" "NebulaCluster" .Release.Namespace (include "cluster.name" .) }}
{{- end }}
{{- toJson $live }}
{{- end }}

{{/* Whose defaults apply: "official" or "own". The cluster remembers it in an annotation. */}}
{{- define "cluster.defaults" -}}
{{- $official := .Values.officialDefaults }}
{{- if not (kindIs "bool" $official) }}
{{- $official = false }}
{{- with include "cluster.live" . | fromJson }}
{{- $official = ne (dig "annotations" "nebula-graph.io/chart-defaults" "" .metadata) "own" }}
{{- end }}
{{- end }}
{{- ternary "official" "own" $official }}
{{- end }}

{{/* Takes a map and a dotted path. Gives the JSON of what is there, or "null" if that is empty. */}}
{{- define "cluster.at" -}}
{{- $found := first . }}
{{- range splitList "." (last .) }}
{{- $found = get ($found | default dict) . }}
{{- end }}
{{- dig "found" nil (include "cluster.given" (dict "found" $found) | fromJson) | toJson }}
{{- end }}

{{/*
The values that had no effect under the official chart, and so have none here until they change:
applying them would restart pods. Gives JSON, from each value's path under `nebula` to a digest of
the value. The first upgrade finds them by comparing the values with the spec, and the cluster
remembers them in an annotation.
*/}}
{{- define "cluster.ignored" -}}
{{- $ignored := dict }}
{{- $live := include "cluster.live" . | fromJson }}
{{- if and $live (eq (include "cluster.defaults" .) "official") }}
{{- $annotations := $live.metadata.annotations | default dict }}
{{- $isFirstUpgrade := not (hasKey $annotations "nebula-graph.io/chart-defaults") }}
{{- $before := dig "nebula-graph.io/chart-ignored-values" "{}" $annotations | fromJson }}

{{- /*
Each value, with the field of the spec that it sets. The official chart drops sslCerts unless
alpineImage is set, and securityContext before 1.8.3. It has core dumps from 1.8.2, and gives their
claim a class from 1.8.6. It never had the other values. Its version label is no guide, because some
of its tags call themselves 1.8.1.
*/}}
{{- $dumps := "coredumpPreservation.enable" }}
{{- $fields := dict "sslCerts" "sslCerts" $dumps "coredumpPreservation"
  "console.passwordSecretRef" "console.passwordSecretRef" }}
{{- if $live.spec.coredumpPreservation }}
{{- $_ := set $fields "storageClassName" "coredumpPreservation.volumeSpecs.storageClassName" }}
{{- end }}
{{- range $pods := list "graphd" "metad" "storaged" "exporter" }}
{{- range list "lifecycle" "podSecurityContext" "priorityClassName" "securityContext"
  "serviceAccountName" "startupProbe" "terminationGracePeriodSeconds" }}
{{- $_ := set $fields (print $pods "." .) (print $pods "." .) }}
{{- end }}
{{- end }}
{{- /* These two take their field away when they are false. */}}
{{- $switches := dict "console.enable" "console" "exporter.enable" "exporter" }}

{{- range $path, $field := merge $fields $switches }}
{{- $value := include "cluster.at" (list $.Values.nebula $path) }}
{{- $isInSpec := ne (include "cluster.at" (list $live.spec $field)) "null" }}
{{- $isSet := not (has $value (list "null" "false")) }}
{{- $hadNoEffect := not $isInSpec }}
{{- if hasKey $switches $path }}
{{- $isSet = eq $value "false" }}
{{- $hadNoEffect = $isInSpec }}
{{- end }}
{{- $digest := sha256sum $value | trunc 8 }}
{{- $wasIgnored := ternary $hadNoEffect (hasKey $before $path) $isFirstUpgrade }}
{{- $isChanged := and (not $isFirstUpgrade) (ne $digest (get $before $path)) }}
{{- $isAskedFor := and $isSet (or $isChanged $.Values.applyIgnoredValues) }}
{{- /* Core dumps are on by default, so they are remembered even when their value is not set. */}}
{{- if and $wasIgnored (not $isAskedFor) (or $isSet (eq $path $dumps)) }}
{{- $_ := set $ignored $path $digest }}
{{- end }}
{{- end }}
{{- end }}
{{- toJson $ignored }}
{{- end }}

{{/*
The fields that someone else has set and that stay. Helm 3 sends only what changed in the values, and
needs none of this. Helm 4 applies the whole spec on the server, where such a field would conflict. So
the chart writes the live value for as long as the values ask for the same as last time. That holds for

- replicas, which `kubectl scale` and autoscalers set, and
- what was edited under the official chart, whose operator itself rewrites 1000m as 1, and the like.

Gives JSON: `values` has the live values by path, and `digests` what the cluster must remember.
*/}}
{{- define "cluster.kept" -}}
{{- $live := include "cluster.live" . | fromJson }}
{{- $annotations := dig "metadata" "annotations" dict $live }}
{{- $isFirstUpgrade := not (hasKey $annotations "nebula-graph.io/chart-defaults") }}
{{- $before := dig "nebula-graph.io/chart-asked-for" "{}" $annotations | fromJson }}

{{- /* Helm's name as a manager depends on the program that runs it, but it always owns this label. */}}
{{- $isServerSide := false }}
{{- $others := dict }}
{{- range dig "metadata" "managedFields" list $live }}
{{- if hasKey (dig "fieldsV1" "f:metadata" "f:labels" dict .) "f:app.kubernetes.io/managed-by" }}
{{- $isServerSide = or $isServerSide (eq .operation "Apply") }}
{{- else }}
{{- range $section, $fields := dig "fieldsV1" "f:spec" dict . }}
{{- range keys $fields }}
{{- $_ := set $others (print $section "." .) true }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- $values := dict }}
{{- $digests := dict }}
{{- range $section, $fields := include "cluster.spec" . | fromJson }}
{{- range $field, $asked := ternary $fields dict (kindIs "map" $fields) }}
{{- $path := print $section "." $field }}
{{- $digest := toJson $asked | sha256sum | trunc 8 }}
{{- $found := dig "spec" $section $field $asked $live }}
{{- $isCount := eq $field "replicas" }}
{{- /* With no record of what was asked for, it stays if another manager owns it. */}}
{{- $stays := and (or $isCount $isFirstUpgrade) (hasKey $others (printf "f:%s.f:%s" $section $field)) }}
{{- if hasKey $before $path }}
{{- $stays = eq (get $before $path) $digest }}
{{- end }}
{{- if and $isServerSide $stays (ne (toJson $found) (toJson $asked)) }}
{{- $_ := set $values $path $found }}
{{- end }}
{{- if or $isCount (hasKey $values $path) }}
{{- $_ := set $digests $path $digest }}
{{- end }}
{{- end }}
{{- end }}
{{- toJson (dict "values" $values "digests" $digests) }}
{{- end }}
