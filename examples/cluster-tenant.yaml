# An administrator applies this once for each tenant. The operator adds the accounts and their RBAC.
apiVersion: v1
kind: Namespace
metadata:
  name: acme
  labels:
    idscore.dev/tenant: "true"
    pod-security.kubernetes.io/enforce: restricted
