# Two images, each with its programs, the libraries that they load, CA certificates and nothing else.
#
#   docker buildx build --load --tag vmdriver .
#   docker buildx build --load --tag vmdriver-gardener --target gardener .
#
# To name the commit in --version, add --build-arg VMDRIVER_BUILD_COMMIT=$(git rev-parse HEAD).
# scripts/images sets PROGRAMS=prebuilt, which packs programs that are already built and pulls nothing.
ARG PROGRAMS=compiled

FROM docker.io/library/rust:1.95-bookworm AS vmdriver-compiled
ARG VMDRIVER_BUILD_COMMIT=""
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bins \
 && scripts/image-files /image target/release/vmdriver target/release/vmdriver-controller target/release/vmdriver-cluster-api

FROM docker.io/library/golang:1.26-bookworm AS gardener-compiled
ARG VMDRIVER_BUILD_COMMIT=""
WORKDIR /src
COPY go go
COPY scripts/image-files scripts/
# Gardener runs a provider in one container, so machine-controller starts the driver itself.
COPY --from=vmdriver-compiled /src/target/release/vmdriver .
RUN go -C go/gardener build -trimpath -ldflags "-s -X main.commit=$VMDRIVER_BUILD_COMMIT" -o /src/ ./cmd/machine-controller \
 && scripts/image-files /image machine-controller vmdriver

FROM scratch AS vmdriver-prebuilt
COPY vmdriver /image

FROM scratch AS gardener-prebuilt
COPY gardener /image

# COPY --from cannot take a variable, so these give the chosen stages a fixed name.
FROM vmdriver-$PROGRAMS AS vmdriver-files
FROM gardener-$PROGRAMS AS gardener-files

FROM scratch AS base
ENV PATH=/usr/local/bin SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt
# By number, so that Kubernetes can check runAsNonRoot.
USER 65532:65532

FROM base AS gardener
COPY --from=gardener-files /image /
# Gardener's manifests may run it as ./machine-controller.
WORKDIR /usr/local/bin
ENTRYPOINT ["machine-controller"]

FROM base AS vmdriver
COPY --from=vmdriver-files /image /
# The driver keeps its journal of launches here, unless it listens on a Unix socket or has --state-dir.
ENV XDG_STATE_HOME=/var/lib
VOLUME /var/lib/vmdriver
ENTRYPOINT ["vmdriver"]
CMD ["serve"]
