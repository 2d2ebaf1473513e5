REPLICAS ?= 1
GOLANGCI_LINT_VERSION := 2.12.2
# Set this to an installed golangci-lint to save building it.
GOLANGCI_LINT ?= go run github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(GOLANGCI_LINT_VERSION)
HELM_VERSION := 4.2.0
# Set this to an installed Helm to save building it. make update and the end-to-end tests use it.
export HELM ?= go run helm.sh/helm/v4/cmd/helm@v$(HELM_VERSION)
# Flags for go test in the end-to-end tests, such as -run TestQuota -v.
E2E_FLAGS ?=
# Their packages. Each takes a few seconds to link, even if E2E_FLAGS selects none of its tests.
E2E_PACKAGES ?= $(filter-out %/test/manual,$(shell go list ./test/...))
# For make test-cluster: the path of a program that takes an OCI layout and a name, and gives the cluster's nodes that image.
TEST_LOAD_IMAGE ?= hack/kind-load.sh
# Flags for that test, such as -run TestRealPods/ha or -pause-image NAME.
TEST_CLUSTER_FLAGS ?=
# For make faults. Sixteen faults are each kind once.
SEED ?= 1
FAULTS ?= 16
# Flags for make bench, such as -only pods -profile bin/profiles.
BENCH_FLAGS ?=
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo unknown)
STAMP = -X copse.dev/copse/internal/core/version.stamped=$(VERSION)
# What make dist builds for, such as "linux/amd64 darwin/arm64", and where it puts the archives.
PLATFORMS ?= $(shell go env GOOS)/$(shell go env GOARCH)
DIST ?= dist
# The address of the folder that will serve those archives, for the krew manifest.
DIST_URL ?=
# How make image builds its program, which must be static.
IMAGE_ARCH ?= $(shell go env GOARCH)
IMAGE_BUILD ?= CGO_ENABLED=0 go build -trimpath
IMAGE_LDFLAGS ?=
# Where make install puts the programs.
BINDIR ?= $(or $(shell go env GOBIN),$(shell go env GOPATH)/bin)

.PHONY: help build install dist image binaries up down demo test test-unit test-e2e test-cluster faults bench fuzz lint update verify

help: ## List these targets
	@awk -F':.*## ' '/^[a-z0-9-]+:.*## / {printf "  %-13s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

build: ## Build the programs into bin/
	@echo "Building Copse. The first build takes a few minutes."
	@go build -ldflags '$(STAMP)' -o bin/ ./cmd/...
	@cp cmd/kubectl-copse/kubectl_complete-copse bin/

install: ## Install the plugin and the server where go install would (or set BINDIR)
	@go build -ldflags '-s -w $(STAMP)' -o '$(BINDIR)/' ./cmd/...
	@cp cmd/kubectl-copse/kubectl_complete-copse '$(BINDIR)/'
	@echo "Copse $(VERSION) is in $(BINDIR), which must be on your PATH."

dist: ## Write archives, the chart, a krew manifest and checksums to dist/ (set PLATFORMS for other systems)
	@hack/dist.sh '$(DIST)' '$(DIST_URL)' '$(VERSION)' '-s -w $(STAMP)' $(PLATFORMS)

image: ## Write the server's OCI image to dist/image, with no Docker (set IMAGE_ARCH for another machine)
	@echo "Building a static server. The first build takes several minutes."
	@GOOS=linux GOARCH=$(IMAGE_ARCH) $(IMAGE_BUILD) -ldflags '-s -w $(STAMP) $(IMAGE_LDFLAGS)' -o bin/static/ ./cmd/copse-apiserver
	@rm -rf '$(DIST)/image' && mkdir -p '$(DIST)'
	@go -C hack/image run . -program ../../bin/static/copse-apiserver -licence ../../LICENSE -version '$(VERSION)' -out "$$(cd '$(DIST)' && pwd)/image"

binaries: ## Build etcd and Kubernetes, once, into the user's cache folder (or set KUBE_BIN_DIR)
	@echo "Looking for etcd and Kubernetes"
	@go run ./hack/cluster binaries

up: binaries build ## Start a local cluster with Copse in .local/ (REPLICAS=3 for three replicas)
	@go run ./hack/cluster -replicas $(REPLICAS) up
	@echo "The cluster is up. To use it: source .local/env"

down: ## Stop and remove the local cluster
	@go run ./hack/cluster down

demo: up ## Start the local cluster, apply artifacts/examples and show the plugin and the views
	@hack/demo.sh

test: test-unit test-e2e ## Run all tests

test-unit: ## Run the unit tests with the race detector, and check the manual's links and examples
	go test -race ./cmd/... ./internal/... ./pkg/...
	go test ./test/manual

test-e2e: binaries ## Run the end-to-end tests, on clusters of their own
	go test -count=1 -p 1 -parallel 4 -timeout 60m $(E2E_PACKAGES) $(E2E_FLAGS)

test-cluster: ## Test the chart on real pods, in the disposable cluster of TEST_KUBECONFIG=FILE
	$(if $(TEST_KUBECONFIG),,$(error Set TEST_KUBECONFIG to the kubeconfig of a disposable cluster, as docs/development.md shows))
	@$(MAKE) --no-print-directory build
	go test -count=1 -timeout 60m -v ./test/pods -run TestRealPods \
		-disposable-kubeconfig '$(abspath $(TEST_KUBECONFIG))' -load-image '$(abspath $(TEST_LOAD_IMAGE))' $(TEST_CLUSTER_FLAGS)

faults: binaries build ## Inject faults into three replicas and judge the history (SEED=1 FAULTS=16)
	go run ./test/faults -seed $(SEED) -faults $(FAULTS)

bench: binaries build ## Measure Copse against its baselines, on clusters of its own (BENCH_FLAGS=-help)
	go run ./test/bench $(BENCH_FLAGS)

fuzz: ## Fuzz each parser for FUZZTIME (100000x)
	hack/fuzz.sh

lint: ## Run golangci-lint and go vet
	$(GOLANGCI_LINT) run ./...
	cd hack/image && $(GOLANGCI_LINT) run --config ../../.golangci.yaml ./...
	go vet ./...
	go -C hack/image vet .

update: ## Regenerate pkg/generated, the reference pages and the manifests, format the code and tidy the modules
	hack/update-codegen.sh
	go run ./hack/reference
	hack/update-manifests.sh
	gofmt -w artifacts cmd hack internal pkg test
	go mod tidy
	go -C hack/tools mod tidy
	go -C hack/image mod tidy

verify: ## Fail if make update would change anything
	hack/verify.sh
