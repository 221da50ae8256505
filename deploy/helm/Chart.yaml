apiVersion: v2
name: rocprof-bpf
description: Flight recorder and metrics for the ROCm processes of each node
type: application
version: 0.3.0
appVersion: "0.3.0"
