# Any Debian 12 image will do.
ARG BASE_IMAGE=debian:12-slim

# For the profile `failover` of docker-compose.yml.
FROM ${BASE_IMAGE} AS etcd
RUN apt-get update \
    && apt-get install -y --no-install-recommends etcd-client etcd-server \
    && rm -rf /var/lib/apt/lists/*
USER etcd
CMD ["etcd"]

FROM ${BASE_IMAGE} AS build
WORKDIR /src
COPY dev ./
RUN ./dev deps
COPY . .
RUN ./dev build && cmake --install build/release --prefix /staged --strip

FROM ${BASE_IMAGE}
RUN apt-get update \
    && apt-get install -y --no-install-recommends \
        ca-certificates libconfig9 libcurl4 libczmq4 libjansson4 libmicrohttpd12 libncursesw6 \
        libprotobuf-c1 libsqlite3-0 libxxhash0 libzmq5 libzstd1 pci.ids \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system gpuroll \
    && install -d -o gpuroll /etc/gpuroll/keys /var/lib/gpuroll
COPY --from=build /staged /usr/local
RUN ldconfig
USER gpuroll
CMD ["gpuroll", "--help"]
