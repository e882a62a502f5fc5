# docker build -t farop .                             the server
# docker build -t farop-cluster --target cluster .    the same with Ray, for deploy/ray-service.yaml
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS system
# PoCL links each kernel with the system's linker and C start files. It needs no headers, archives or sanitizers.
RUN printf 'path-exclude=%s\n' '/usr/include/*' '/usr/lib/gcc/*/include/*' '/usr/lib/*/lib*san.*' \
        '/usr/lib/*/libc.a' '/usr/lib/*/libm-*.a' '/usr/lib/*/libmvec.a' '/usr/share/locale/*' '/usr/share/man/*' \
        > /etc/dpkg/dpkg.cfg.d/farop \
    && apt-get update \
    && apt-get install --yes --no-install-recommends binutils libc6-dev libgcc-12-dev python3 \
    && apt-get clean \
    && rm -rf /var/lib/apt/lists/*

# The container toolkit mounts NVIDIA's OpenCL library, but not the file that names it to the loader.
RUN mkdir -p /etc/OpenCL/vendors \
    && echo libnvidia-opencl.so.1 > /etc/OpenCL/vendors/nvidia.icd \
    && useradd --uid 10001 --no-create-home --home-dir /var/cache/farop farop \
    && install -d -m 1777 /var/cache/farop
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility

FROM system AS build
RUN apt-get update && apt-get install --yes --no-install-recommends python3-venv
RUN python3 -m venv /opt/farop
ENV PATH=/opt/farop/bin:$PATH PIP_NO_CACHE_DIR=1
COPY deploy/server.lock /src/
RUN pip install --require-hashes --requirement /src/server.lock
COPY . /src
# With no index, this fails if the lock no longer satisfies pyproject.toml.
RUN pip install --no-index --no-build-isolation '/src[server,cpu]' \
    && pip uninstall --yes hatchling setuptools pip

FROM system AS cluster
# KubeRay's probes run wget.
RUN apt-get update && apt-get install --yes --no-install-recommends python3-pip wget && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/farop /opt/farop
COPY deploy/cluster.lock /opt/farop/
RUN pip --python /opt/farop/bin/python install --no-cache-dir --no-deps --requirement /opt/farop/cluster.lock
ENV PATH=/opt/farop/bin:$PATH HOME=/var/cache/farop RAY_USAGE_STATS_ENABLED=0
USER 10001:10001
CMD ["farop", "cluster", "--host", "0.0.0.0"]

FROM system AS server
COPY --from=build /opt/farop /opt/farop
# All that the server writes is compiled kernels. In a volume they can be written and run under a read-only root.
ENV PATH=/opt/farop/bin:$PATH HOME=/var/cache/farop TMPDIR=/var/cache/farop FAROP_HOST=0.0.0.0 FAROP_PORT=8000
VOLUME /var/cache/farop
USER 10001:10001
EXPOSE 8000
COPY deploy/healthcheck /usr/local/bin/
HEALTHCHECK --interval=15s --timeout=10s --start-period=30s CMD ["healthcheck"]
ENTRYPOINT ["farop", "serve"]
