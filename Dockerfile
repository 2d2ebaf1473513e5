# make image writes an image of the same layout with no Docker.
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY cmd cmd
COPY internal internal
COPY pkg pkg
ARG TARGETARCH
ARG VERSION=dev
RUN CGO_ENABLED=0 GOOS=linux GOARCH=$TARGETARCH go build -trimpath \
    -ldflags "-s -w -X copse.dev/copse/internal/core/version.stamped=$VERSION" -o /copse-apiserver ./cmd/copse-apiserver

FROM scratch
ARG VERSION=dev
LABEL org.opencontainers.image.version=$VERSION
COPY LICENSE /LICENSE
COPY --from=build /copse-apiserver /copse-apiserver
USER 65532:65532
ENTRYPOINT ["/copse-apiserver"]
