# docs/install.md says how to build and run this image.
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath -ldflags "-s -w -X main.version=$VERSION" -o /out/troupe ./cmd/troupe

# Alpine is here for the root certificates.
FROM alpine:3.22
RUN mkdir -m 700 /var/lib/troupe && chown 10001:10001 /var/lib/troupe
COPY --from=build /out/troupe /usr/local/bin/troupe
COPY LICENSE /usr/share/licenses/troupe/LICENSE
USER 10001:10001
# These are defaults: a mounted file, a TROUPE_* variable or a flag beats them.
ENV TROUPE_IMAGE_STORE_PATH_ROOT_DIR=/var/lib/troupe TROUPE_IMAGE_BIND_ADDRESS=0.0.0.0
VOLUME /var/lib/troupe
EXPOSE 8081 9876 9878 10909 10911 10912 10913
# The check uses a socket, so it holds for any address, ports and TLS. /dev/shm is writable even with --read-only.
ENV TROUPE_HEALTH_SOCKET=/dev/shm/troupe-health
HEALTHCHECK --interval=10s --timeout=10s --start-period=5m CMD ["troupe", "health"]
# A stop can take 95 s, and an image cannot ask for time: give docker run --stop-timeout 120.
ENTRYPOINT ["troupe"]
CMD ["start"]
