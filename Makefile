# A thin front for CMake. Each target first installs the system packages that it lacks.
BUILD ?= build
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
MAKEFLAGS += --no-print-directory
# Without a GPU here, CMake would spend minutes on code for every family of GPU. This builds one.
CUDA_OPTIONS ?= $(if $(shell command -v nvidia-smi),,-DCMAKE_CUDA_ARCHITECTURES=90)
CONFIGURE = cmake -S . -B $(BUILD) --no-warn-unused-cli $(CUDA_OPTIONS) $(CMAKE_OPTIONS)

.PHONY: all demo test sanitize fuzz lint clean

all:
	@tools/install-packages.sh build
	$(CONFIGURE)
	cmake --build $(BUILD) -j $(JOBS) --target emtri

demo: all
	$(BUILD)/emtri run --seed 1 -p "Hello! What are you?"
	$(BUILD)/emtri run --seed 1 --tools models/demo-tools.json -p "What is the weather in Lisbon?"
	$(BUILD)/emtri run --seed 1 --image models/demo-picture.png -p "What do you see?"

test:
	@tools/install-packages.sh build test
	npm --prefix tests/clients install --no-audit --no-fund --silent
	$(CONFIGURE) -DEMTRI_TESTS=ON
	cmake --build $(BUILD) -j $(JOBS)
	cd $(BUILD) && ctest -j $(JOBS) --output-on-failure $(CTEST_OPTIONS)

sanitize:
	$(MAKE) test BUILD=build-asan CMAKE_OPTIONS="$(CMAKE_OPTIONS) -DEMTRI_SANITIZE=address,undefined -DEMTRI_CUDA=OFF"

# A short seeded run of each target. With FUZZ_SECONDS=600 each runs that long instead; TARGET=gguf picks one.
fuzz: BUILD = build-fuzz
fuzz:
	@tools/install-packages.sh build test fuzz
	$(CONFIGURE) -DCMAKE_C_COMPILER=clang -DEMTRI_TESTS=ON -DEMTRI_CUDA=OFF -DEMTRI_MPI=OFF -DEMTRI_EMULATION=OFF \
	    -DEMTRI_SANITIZE=fuzzer-no-link,address,undefined
	cmake --build $(BUILD) -j $(JOBS) --target fuzzers
	cd $(BUILD) && ctest -j $(JOBS) --output-on-failure -R '^fuzz_$(TARGET)' $(CTEST_OPTIONS)

lint:
	@tools/install-packages.sh build test lint
	npm --prefix tests/clients install --no-audit --no-fund --silent
	$(CONFIGURE) -DEMTRI_TESTS=ON
	tools/lint.sh $(BUILD) $(JOBS)

clean:
	rm -rf $(BUILD) build-asan build-tsan build-fuzz
