# The least that Cofferdam needs, in one namespace:
#
#   kubectl create namespace sandboxes
#   kubectl apply --namespace sandboxes --filename deploy/kubernetes-rbac.yaml
#
# Whoever may make pods in a namespace can read its secrets, so give sandboxes a namespace of their own.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: cofferdam
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: cofferdam
rules:
  # The sandbox. An annotation marks a pod that has its guest.
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, delete, get, list, patch, watch]
  # The link. A websocket needs `get`, and from Kubernetes 1.35 `create` too.
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [create, get]
  # The workspace.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [create, delete, get, list, watch]
  # The sandbox's options, which hold its environment.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, delete, get, list, update]
  # Why a pod does not start.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  # --network none.
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [create, delete, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: cofferdam
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: cofferdam
# Add your own user or group here.
subjects:
  - kind: ServiceAccount
    name: cofferdam
