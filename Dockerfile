FROM rust:1.95-slim-bookworm AS build
WORKDIR /src
COPY . .
ARG TARGETARCH
RUN --mount=type=cache,id=taintgate-registry-$TARGETARCH,target=/usr/local/cargo/registry \
    --mount=type=cache,id=taintgate-target-$TARGETARCH,target=/src/target \
    cargo build --release --locked --package taintgate --bins \
    && deploy/image/assemble.sh target/release /image

FROM scratch
LABEL org.opencontainers.image.title="taintgate" \
      org.opencontainers.image.description="Keeps a Kubernetes node tainted until its DaemonSets are ready" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /image /
ENV PATH=/usr/local/bin
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/taintgate"]
