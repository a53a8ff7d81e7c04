# An application that calls admin.Listen("0.0.0.0:8080", ...) with the token in ADMIN_TOKEN.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: billing
spec:
  replicas: 3
  selector:
    matchLabels: {app: billing}
  template:
    metadata:
      labels: {app: billing}
    spec:
      # Longer than streamhost.shutdown-grace, with time to close the plugins.
      terminationGracePeriodSeconds: 45
      containers:
        - name: billing
          image: billing:1.0
          ports:
            - {name: admin, containerPort: 8080}
          env:
            - name: ADMIN_TOKEN
              valueFrom: {secretKeyRef: {name: billing-admin, key: token}}
          livenessProbe:
            httpGet: {path: /actuator/health/liveness, port: admin}
          readinessProbe:
            httpGet: {path: /actuator/health/readiness, port: admin}
            timeoutSeconds: 5 # a broker has 3 s to answer
          securityContext:
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: tmp, mountPath: /tmp} # for the plugin's socket
      volumes:
        - {name: tmp, emptyDir: {}}
