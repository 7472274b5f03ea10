# 120 cores for KubeRay 1.6 or later. Put in your image, and a ReadWriteMany claim for the results.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: omniloco
spec:
  rayVersion: "2.61.0"
  # The operator puts a random token in the Secret `omniloco`, and gives it to every pod.
  authOptions:
    mode: token
  headGroupSpec:
    serviceType: ClusterIP
    # The head runs the learner and no workers.
    rayStartParams:
      num-cpus: "0"
    template:
      spec:
        containers:
          - name: head
            image: registry.example/omniloco
            resources:
              requests: { cpu: "2", memory: 16Gi }
              # For a GPU learner, add `nvidia.com/gpu: 1` to the limits.
              limits: { cpu: "2", memory: 16Gi }
            volumeMounts:
              - { name: shared, mountPath: /shared }
        volumes:
          - name: shared
            persistentVolumeClaim: { claimName: omniloco-shared }
  workerGroupSpecs:
    # Few large pods, since the ranks of one pod sum through shared memory.
    - groupName: workers
      replicas: 4
      minReplicas: 4
      maxReplicas: 4
      rayStartParams:
        num-cpus: "30"
      template:
        spec:
          containers:
            - name: worker
              image: registry.example/omniloco
              resources:
                requests: { cpu: "30", memory: 32Gi }
                limits: { cpu: "30", memory: 32Gi }
              volumeMounts:
                - { name: shared, mountPath: /shared }
          volumes:
            - name: shared
              persistentVolumeClaim: { claimName: omniloco-shared }
