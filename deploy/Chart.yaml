# This folder is both a Helm chart and a kustomization, so that the two share their CRDs, rights and
# alerts. The Deployments are written twice, and scripts/check-chart holds them equal.
apiVersion: v2
name: vmdriver
description: EC2 machines for Kubernetes, with typed failures and never a VM made twice
type: application
version: 0.2.0
appVersion: 0.2.0
# For sidecar containers, and the rules in the CRDs. The "-0" admits versions such as EKS's.
kubeVersion: ">=1.30.0-0"
keywords: [aws, ec2, machines, cluster-api]
