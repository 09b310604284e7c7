# Example alerts for `ctl status -A -o prometheus`. See monitoring.md.
groups:
- name: ctl
  rules:
  - alert: PlaneUnhealthy
    expr: (ctl_plane_healthy == 0 unless ctl_plane_stopped == 1) or ctl_plane_readable == 0
    for: 10m
    annotations:
      summary: "See: ctl status -n {{ $labels.namespace }}"
  - alert: PlaneCertificatesEndSoon
    expr: ctl_certificates_expiry_timestamp_seconds - time() < 30 * 86400 unless ctl_plane_stopped == 1
    annotations:
      summary: "See: ctl certs list -n {{ $labels.namespace }}"
  # For a schedule that is daily or more frequent. One that has never worked makes the plane unhealthy.
  - alert: PlaneSnapshotIsOld
    expr: (time() - ctl_last_snapshot_timestamp_seconds > 26 * 3600 and ctl_snapshots_scheduled == 1) unless ctl_plane_stopped == 1
    annotations:
      summary: "Run: ctl snapshots create -n {{ $labels.namespace }}"
  - alert: PlaneEtcdIsNearlyFull
    expr: max by (namespace) (ctl_etcd_size_bytes) / on (namespace) ctl_etcd_quota_bytes > 0.8
    for: 10m
    annotations:
      summary: "Run, or else raise the quota: ctl etcd defrag -n {{ $labels.namespace }}"
  - alert: PlaneMetricsAreOld
    expr: time() - ctl_status_timestamp_seconds > 1800 or absent(ctl_status_timestamp_seconds)
    annotations:
      summary: The job that runs ctl status has stopped
