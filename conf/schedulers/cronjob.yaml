# Monthly retraining in one pod. Supply an image with sparklr and Java, and a volume with the job file,
# the data and the store.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: retrain-late
spec:
  schedule: "30 2 1 * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 3
      # Bad settings and a rejection come out the same on a retry, so they fail the job at once.
      podFailurePolicy:
        rules:
          - action: FailJob
            onExitCodes:
              containerName: retrain
              operator: In
              values: [2, 4]
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: retrain
              image: sparklr:0.2.0
              workingDir: /srv/late
              command: [sparklr, retrain, conf/retrain.toml, --run-id, $(RUN_ID), --fail-on-reject]
              env:
                # Every pod of one job has the job's name, so a replacement pod resumes the run.
                - name: RUN_ID
                  valueFrom:
                    fieldRef:
                      fieldPath: metadata.labels['batch.kubernetes.io/job-name']
              resources:
                requests:
                  cpu: "2"
                  memory: 4Gi
              volumeMounts:
                - name: work
                  mountPath: /srv/late
          volumes:
            - name: work
              persistentVolumeClaim:
                claimName: late
