apiVersion: v2
name: idscore
description: Learns a network intrusion detector from each tenant's own traffic, and runs it
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.31.0-0"
