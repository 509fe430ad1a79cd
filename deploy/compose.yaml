# A scheduler, workers and an S3 store on one machine. See README.md beside this file.
name: livingness

x-keys: &keys
  AWS_ACCESS_KEY_ID: ${LIVINGNESS_S3_KEY:-livingness}
  AWS_SECRET_ACCESS_KEY: ${LIVINGNESS_S3_SECRET:?choose a secret for the object store}

x-livingness: &livingness
  image: livingness
  pull_policy: never # It is built here. A registry's image of this name is a stranger's.
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment:
    <<: *keys
    AWS_ENDPOINT_URL: http://store:8333
    AWS_EC2_METADATA_DISABLED: "true"

services:
  store:
    image: chrislusf/seaweedfs:4.18
    command: [server, -s3, -dir=/data, -ip=127.0.0.1, -s3.ip.bind=0.0.0.0, -master.telemetry=false,
              -s3.port.iceberg=0, -master.volumeSizeLimitMB=1024, -volume.max=0]
    environment: *keys
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["store:/data"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]
      interval: 2s
      retries: 60

  bucket:
    <<: *livingness
    command: [python, -c, "import s3fs; s3fs.S3FileSystem().makedirs('livingness', exist_ok=True)"]
    depends_on:
      store: {condition: service_healthy}

  # Its port runs any code that it is sent, so it is not published.
  scheduler:
    <<: *livingness
    command: [dask, scheduler, --port, "8786", --no-dashboard]
    restart: unless-stopped

  worker:
    <<: *livingness
    command: [dask, worker, "tcp://scheduler:8786", --nthreads, "1", --no-dashboard,
              --memory-limit, "${LIVINGNESS_WORKER_MEMORY:-4GiB}"]
    restart: unless-stopped
    deploy: {replicas: 2}
    depends_on: [scheduler]

  job:
    <<: *livingness
    profiles: [job]
    command: [livingness, run, configs/compose.yaml]
    volumes: ["../configs:/opt/livingness/configs:ro"]
    depends_on:
      worker: {condition: service_started}
      bucket: {condition: service_completed_successfully}

volumes:
  store:
