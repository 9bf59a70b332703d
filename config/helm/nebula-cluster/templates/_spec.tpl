{{/* The spec that the values ask for, as JSON. */}}
{{- define "cluster.spec" -}}
{{- /* `helm upgrade --reuse-values` puts the old chart's defaults in place of values.yaml, so a
value that the official chart lacks needs its default here too. */}}
{{- $nebula := deepCopy .Values.nebula }}
{{- $ignored := include "cluster.ignored" . | fromJson }}
{{- /* The class is ignored for the claim of the core dumps alone. */}}
{{- range $path, $_ := omit $ignored "storageClassName" }}
{{- $keys := splitList "." $path }}
{{- $_ := unset (ternary $nebula (get $nebula (first $keys) | default dict) (eq (len $keys) 1)) (last $keys) }}
{{- end }}
{{- $official := eq (include "cluster.defaults" .) "official" }}
{{- $spec := pick $nebula "alpineImage" "enableBR" "enablePVReclaim" "imagePullPolicy" "logRotate"
  "loadAwarePlacement" "reference" "schedulerName" "sslCerts" "topologySpreadConstraints" }}
{{- $_ := set $spec "imagePullSecrets" .Values.imagePullSecrets }}

{{- range $name := list "graphd" "metad" "storaged" }}
{{- $values := get $nebula $name }}
{{- $daemon := include "cluster.pods" $values | fromJson }}
{{- $_ := set $daemon "version" ($nebula.version | default (ternary "v3.6.0" $.Chart.AppVersion $official)) }}
{{- /* The official chart gives metad a log volume whatever `enable` says. */}}
{{- if and $values.logVolume (or $values.logVolume.enable (and $official (eq $name "metad"))) }}
{{- $_ := set $daemon "logVolumeClaim" (include "cluster.claim" (list $nebula $values.logVolume.storage) | fromJson) }}
{{- end }}
{{- $_ := set $spec $name $daemon }}
{{- end }}

{{- $service := dict "type" ($nebula.graphd.serviceType | default (ternary "NodePort" "ClusterIP" $official)) }}
{{- if $official }}
{{- $_ := set $service "externalTrafficPolicy" "Local" }}
{{- end }}
{{- $_ := set $spec.graphd "service" $service }}

{{- $_ := merge $spec.metad (include "cluster.given" (pick $nebula.metad "license" "licenseManagerURL") | fromJson) }}
{{- $_ := set $spec.metad "dataVolumeClaim" (include "cluster.claim" (list $nebula $nebula.metad.dataVolume.storage) | fromJson) }}

{{- $claims := list }}
{{- range $nebula.storaged.dataVolumes }}
{{- $claims = append $claims (include "cluster.claim" (list $nebula .storage) | fromJson) }}
{{- end }}
{{- $_ := set $spec.storaged "dataVolumeClaims" $claims }}
{{- $_ := set $spec.storaged "enableAutoBalance" ($nebula.storaged.enableAutoBalance | default false) }}
{{- $_ := set $spec.storaged "enableForceUpdate" ($nebula.enableForceUpdate | default false) }}

{{- if and $nebula.exporter (dig "enable" true $nebula.exporter) $nebula.exporter.replicas }}
{{- $exporter := include "cluster.pods" $nebula.exporter | fromJson }}
{{- $_ := set $spec "exporter" (merge $exporter (pick $nebula.exporter "maxRequests")) }}
{{- end }}

{{- $_ := set $spec "agent" (include "cluster.given" ($nebula.agent | default dict) | fromJson) }}

{{- $console := include "cluster.given" ($nebula.console | default dict) | fromJson }}
{{- if dig "enable" (or $official $console) $console }}
{{- $usual := dict "username" "root" "image" "vesoft/nebula-console" "version" "latest" }}
{{- if not $console.passwordSecretRef }}
{{- $_ := set $usual "password" "nebula" }}
{{- end }}
{{- /* Under the official chart a value that is set to nothing stays empty. */}}
{{- range ternary (keys ($nebula.console | default dict)) list $official }}
{{- $_ := unset $usual . }}
{{- end }}
{{- $_ := set $spec "console" (merge (omit $console "enable") $usual) }}
{{- end }}

{{- $dumps := include "cluster.given" ($nebula.coredumpPreservation | default dict) | fromJson }}
{{- if and $dumps (dig "enable" $official $dumps) (not (hasKey $ignored "coredumpPreservation.enable")) }}
{{- $claim := include "cluster.claim" (list $nebula ($dumps.volumeSize | default "5Gi")) | fromJson }}
{{- if hasKey $ignored "storageClassName" }}
{{- $_ := unset $claim "storageClassName" }}
{{- end }}
{{- $_ := set $spec "coredumpPreservation" (dict "maxTimeKept" ($dumps.maxTimeKept | default "72h") "volumeSpecs" $claim) }}
{{- end }}

{{- $given := include "cluster.given" $spec | fromJson }}
{{- if and $official (kindIs "slice" $spec.topologySpreadConstraints) }}
{{- $_ := set $given "topologySpreadConstraints" $spec.topologySpreadConstraints }}
{{- end }}
{{- mergeOverwrite $given (.Values.extraSpec | default dict | deepCopy) | toJson }}
{{- end }}
