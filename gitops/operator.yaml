# The chart and its CRDs. Set repoURL and images.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: idscore, namespace: argocd}
spec:
  project: default
  source:
    repoURL: https://git.example.org/security/ids.git
    targetRevision: main
    path: charts/idscore
    helm:
      valuesObject:
        images: {repository: registry.example.org/security, tag: "0.1.0"}
  destination: {server: "https://kubernetes.default.svc", namespace: idscore-system}
  syncPolicy:
    # No pruning: deleting a CRD deletes every tenant's resources.
    automated: {selfHeal: true}
    syncOptions: [CreateNamespace=true, ServerSideApply=true]
