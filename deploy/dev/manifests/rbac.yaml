# All that the controller may do. It runs outside Kubernetes here, as a user with a client certificate.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: keelstone-controller}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: ["*"]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [get, list, watch]}
  - {apiGroups: [keelstone.io], resources: ["*"], verbs: ["*"]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: keelstone-controller}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: keelstone-controller}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: keelstone-controller}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: keelstone-controller, namespace: keelstone}
rules:
  - {apiGroups: [storage.k8s.io], resources: [csistoragecapacities], verbs: ["*"]}
  - {apiGroups: [""], resources: [secrets], verbs: [get, create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: keelstone-controller, namespace: keelstone}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: keelstone-controller}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: keelstone-controller}]
