"""Pure functions from a namespace's observed state to its desired state. See `plan.plan_namespace`."""
