# A job for the Dask operator, which starts the cluster and removes it afterwards. See README.md beside this file.
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: livingness
spec:
  job:
    spec:
      restartPolicy: OnFailure # Each restart resumes.
      automountServiceAccountToken: false
      containers:
        - name: job
          image: &image registry.example.org/livingness:0.5.1
          args: [livingness, run, /job/kubernetes.yaml, --scheduler, $(DASK_SCHEDULER_ADDRESS)]
          envFrom: &keys
            - secretRef: {name: livingness-s3}
          securityContext: &unprivileged
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          resources:
            requests: {cpu: "1", memory: 4Gi}
          volumeMounts:
            - {name: job, mountPath: /job, readOnly: true}
      volumes:
        - name: job
          configMap: {name: livingness-job}
  cluster:
    spec:
      worker:
        replicas: 4
        spec:
          automountServiceAccountToken: false
          containers:
            - name: worker
              image: *image
              args: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "1", --no-dashboard,
                     --memory-limit, 4GiB] # Keep it equal to limits.memory.
              envFrom: *keys
              securityContext: *unprivileged
              resources: # `livingness plan` shows what a worker needs.
                requests: {cpu: "1", memory: 4Gi}
                limits: {memory: 4Gi}
      scheduler:
        spec:
          automountServiceAccountToken: false
          containers:
            - name: scheduler
              image: *image
              args: [dask, scheduler, --no-dashboard]
              securityContext: *unprivileged
              resources:
                requests: {cpu: "1", memory: 2Gi}
              ports:
                - {name: tcp-comm, containerPort: 8786, protocol: TCP}
                - {name: http-dashboard, containerPort: 8787, protocol: TCP}
              readinessProbe:
                httpGet: {port: http-dashboard, path: /health}
        service:
          type: ClusterIP
          selector:
            dask.org/cluster-name: livingness
            dask.org/component: scheduler
          ports:
            - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
            - {name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP}
---
# Dask's ports run any code that they are sent, so only this job's pods and the operator may reach them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: livingness
spec:
  podSelector: &ours
    matchLabels: {dask.org/cluster-name: livingness}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: *ours
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: dask-operator}
