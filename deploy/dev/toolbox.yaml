# An image without a tag defaults to `imagePullPolicy: Always`, and the toolbox is in no registry.
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata: {name: toolbox}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
  reinvocationPolicy: Never
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          object.spec.containers.transformList(i, c, c.image.startsWith("keelstone.local/"),
            JSONPatch{op: "add", path: "/spec/containers/" + string(i) + "/imagePullPolicy", value: "Never"})
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          object.spec.?initContainers.orValue([]).transformList(i, c, c.image.startsWith("keelstone.local/"),
            JSONPatch{op: "add", path: "/spec/initContainers/" + string(i) + "/imagePullPolicy", value: "Never"})
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata: {name: toolbox}
spec: {policyName: toolbox}
