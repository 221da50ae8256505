apiVersion: v2
name: rocprof-bpf
description: Flight recorder and metrics for the ROCm processes of each node
type: application
version: 0.1.0
appVersion: "0.1.0"
