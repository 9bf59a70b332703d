# The program links against glibc, so the runtime image's must be as new as the build image's.
ARG BUILD_IMAGE=docker.io/library/rust:1.95-bookworm
ARG RUNTIME_IMAGE=gcr.io/distroless/cc-debian12:nonroot

FROM ${BUILD_IMAGE} AS build
ARG CARGO_PROFILE=release
ARG CARGO_OPTIONS=
WORKDIR /src
COPY . .
# The two caches keep the dependencies, downloaded and compiled, from one build to the next.
# Cargo judges our own crates by file times, so without `touch` it would take the cached program of
# another checkout for this one's.
RUN --mount=type=cache,id=nebula-operator-registry,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,id=nebula-operator-target,target=/src/target,sharing=locked \
    find crds meta-client operator -type f -exec touch {} + && \
    cargo install --locked --path operator --bin nebula-operator --root /out \
        --target-dir /src/target --profile "${CARGO_PROFILE}" ${CARGO_OPTIONS}

FROM ${RUNTIME_IMAGE}
COPY --from=build /out/bin/nebula-operator /usr/local/bin/nebula-operator
# The allocator keeps freed memory for this many milliseconds. With its default of a second, the
# lists that a restart reads would raise the peak.
ENV MIMALLOC_PURGE_DELAY=100
USER 65532:65532
EXPOSE 8080 8081
ENTRYPOINT ["/usr/local/bin/nebula-operator"]
