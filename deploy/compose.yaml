# One server on one GPU:
#   FAROP_TOKEN=$(openssl rand -hex 24) docker compose -f deploy/compose.yaml up
name: farop
services:
  farop:
    build: ..
    image: farop
    ports:
      - "${FAROP_PUBLISH:-127.0.0.1:8000}:8000"
    environment:
      FAROP_TOKEN: ${FAROP_TOKEN:?choose a token for the server}
      FAROP_DEVICE: gpu
    volumes:
      - kernels:/var/cache/farop
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    stop_grace_period: 30s # Longer than --drain-timeout.
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu, compute, utility]

volumes:
  kernels:
