# The server, in the namespace of its sandboxes. It needs kubernetes-rbac.yaml and a secret; see docs/deploying.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: cofferdam
data:
  policy.toml: |
    backends = ["kubernetes"]
    networks = ["none"]
    hosts = ["cofferdam"]

    [defaults]
    kubernetes = true
    image = "debian:bookworm"
    memory = "1g"

    [maximum]
    memory = "4g"
    ttl = "1d"
---
apiVersion: v1
kind: Service
metadata:
  name: cofferdam
spec:
  selector: {app: cofferdam-server}
  ports: [{port: 7411}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: cofferdam
spec:
  # One state folder has one server.
  replicas: 1
  serviceName: cofferdam
  selector:
    matchLabels: {app: cofferdam-server}
  template:
    metadata:
      labels: {app: cofferdam-server}
    spec:
      serviceAccountName: cofferdam
      securityContext: {runAsUser: 10001, runAsGroup: 10001, fsGroup: 10001, fsGroupChangePolicy: OnRootMismatch}
      containers:
        - name: server
          image: localhost/cofferdam:0.1.0 # yours
          command: [cofferdam, serve, --listen, "0.0.0.0:7411", --policy, /etc/cofferdam/policy.toml]
          env:
            - {name: COFFERDAM_HOME, value: /state/cofferdam}
            - name: COFFERDAM_TOKEN
              valueFrom:
                secretKeyRef: {name: cofferdam, key: token}
          readinessProbe:
            httpGet: {path: /healthz, port: 7411}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /state}
            - {name: policy, mountPath: /etc/cofferdam}
      volumes:
        - name: policy
          configMap: {name: cofferdam}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
