# A thin front for CMake. Each target first installs the system packages that it lacks.
BUILD ?= build
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
MAKEFLAGS += --no-print-directory

.PHONY: all demo test sanitize lint clean

all:
	@tools/install-packages.sh build
	cmake -S . -B $(BUILD) $(CMAKE_OPTIONS)
	cmake --build $(BUILD) -j $(JOBS) --target emtri

demo: all
	$(BUILD)/emtri run --seed 1 -p "Hello! What are you?"
	$(BUILD)/emtri run --seed 1 --tools models/demo-tools.json -p "What is the weather in Lisbon?"

test:
	@tools/install-packages.sh build test
	npm --prefix tests/clients install --no-audit --no-fund --silent
	cmake -S . -B $(BUILD) -DEMTRI_TESTS=ON $(CMAKE_OPTIONS)
	cmake --build $(BUILD) -j $(JOBS)
	cd $(BUILD) && ctest -j $(JOBS) --output-on-failure $(CTEST_OPTIONS)

sanitize:
	$(MAKE) test BUILD=build-asan CMAKE_OPTIONS="$(CMAKE_OPTIONS) -DEMTRI_SANITIZE=address,undefined"

lint:
	@tools/install-packages.sh build test lint
	npm --prefix tests/clients install --no-audit --no-fund --silent
	cmake -S . -B $(BUILD) -DEMTRI_TESTS=ON $(CMAKE_OPTIONS)
	tools/lint.sh $(BUILD) $(JOBS)

clean:
	rm -rf $(BUILD) build-asan build-tsan
