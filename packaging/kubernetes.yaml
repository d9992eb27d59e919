# Three nodes, with their store in a PostgreSQL that you supply. Never run on Kubernetes; see docs/installing.md.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: hearth
spec:
  serviceName: hearth-api
  replicas: 3
  # The first node of a new cluster needs no other, and after an outage none should wait for another.
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app: hearth }
  template:
    metadata:
      labels: { app: hearth }
    spec:
      automountServiceAccountToken: false
      # A Service named hearth would set variables that begin with HEARTH_, as flags do.
      enableServiceLinks: false
      # Above HEARTH_DRAIN_DELAY, --drain-timeout and the time to hand objects over.
      terminationGracePeriodSeconds: 120
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: hearth }
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        # The runtime's default profiles forbid the user namespaces of which the sandbox is built.
        seccompProfile: { type: Localhost, localhostProfile: hearth.json }
        # Leave this out on machines without AppArmor.
        appArmorProfile: { type: Localhost, localhostProfile: hearth-container }
      containers:
        - name: hearth
          # Build the Dockerfile, and push the image to a registry of yours.
          image: hearth
          envFrom:
            - secretRef: { name: hearth }
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: { fieldPath: status.podIP }
            - name: HEARTH_NAME
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
            - { name: HEARTH_PEER_LISTEN, value: "[$(POD_IP)]:7946" }
            - { name: HEARTH_DOMAIN, value: workers.example.com }
            - { name: HEARTH_TLS_LISTEN, value: ":8443" }
            - { name: HEARTH_SANDBOX, value: required }
            # Longer than the readiness probe takes to notice a node that stops.
            - { name: HEARTH_DRAIN_DELAY, value: 10s }
            # The defaults go by the machine, not by the pod. Keep these in step with the resources below.
            - { name: HEARTH_CORES, value: "2" }
            - { name: HEARTH_MEMORY, value: 2GiB }
          resources:
            requests: { cpu: "2", memory: 4Gi }
            limits: { memory: 4Gi }
          ports:
            - { name: http, containerPort: 8787 }
            - { name: https, containerPort: 8443 }
            - { name: api, containerPort: 8788 }
            - { name: peer, containerPort: 7946 }
            - { name: gossip, containerPort: 7946, protocol: UDP }
          # A migration of the store comes before the node answers.
          startupProbe:
            httpGet: { path: /healthz, port: api }
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: { path: /healthz, port: api }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          # Not /healthz, which a drained node fails although it must go on running.
          livenessProbe:
            httpGet: { path: /, port: api }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
  # The volume holds only caches and images of frozen Workers.
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 20Gi }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: hearth
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: hearth }
---
apiVersion: v1
kind: Service
metadata:
  name: hearth
spec:
  type: LoadBalancer
  # Otherwise Workers and waiting rooms see a machine of the cluster as the visitor.
  externalTrafficPolicy: Local
  selector: { app: hearth }
  ports:
    - { name: http, port: 80, targetPort: http }
    - { name: https, port: 443, targetPort: https }
---
# The API has no TLS here, so it stays inside the cluster.
apiVersion: v1
kind: Service
metadata:
  name: hearth-api
spec:
  clusterIP: None
  selector: { app: hearth }
  ports:
    - { name: api, port: 8788, targetPort: api }
