cmake_minimum_required(VERSION 3.18)
project(emtri VERSION 0.1.0 LANGUAGES C)

option(EMTRI_TESTS "Build the tests" OFF)
option(EMTRI_WERROR "Treat compiler warnings as errors" OFF)
set(EMTRI_SANITIZE "" CACHE STRING "Sanitizers to build with, as for -fsanitize")

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
if(EMTRI_TESTS)
    string(REPLACE "-DNDEBUG" "" CMAKE_C_FLAGS_RELEASE "${CMAKE_C_FLAGS_RELEASE}")
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(EMTRI_DEMO_FILE emtri-demo.gguf)

add_compile_definitions(_GNU_SOURCE)
# Without contraction, plain C rounds alike on every host and in every loop that the compiler specialises.
add_compile_options(-Wall -Wextra -Wshadow -Wvla -Wmissing-prototypes -ffp-contract=off -fno-math-errno
                    -fno-semantic-interposition)
if(EMTRI_WERROR)
    add_compile_options(-Werror)
endif()
if(EMTRI_SANITIZE)
    add_compile_options(-O2 -g1 -fsanitize=${EMTRI_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
    add_link_options(-fsanitize=${EMTRI_SANITIZE})
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig)
if(PkgConfig_FOUND)
    pkg_check_modules(TEXT IMPORTED_TARGET libpcre2-8 libutf8proc jansson libxxhash)
    pkg_check_modules(HTTP IMPORTED_TARGET libmicrohttpd zlib jansson)
    pkg_check_modules(EDITLINE IMPORTED_TARGET libedit)
endif()

# The core tier needs only libc, so that it builds on a bare host.
file(GLOB core_sources CONFIGURE_DEPENDS src/base/*.c src/format/*.c src/model/*.c src/backend/*.c src/backend/cpu/*.c
     src/engine/*.c)
add_library(libemtri ${core_sources})
set_target_properties(libemtri PROPERTIES OUTPUT_NAME emtri)
target_include_directories(libemtri PUBLIC include PRIVATE src)
target_compile_definitions(libemtri PRIVATE EMTRI_VERSION="${PROJECT_VERSION}" EMTRI_DEMO_FILE="${EMTRI_DEMO_FILE}")
target_link_libraries(libemtri PUBLIC Threads::Threads m)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    file(GLOB avx2_sources CONFIGURE_DEPENDS src/backend/cpu/x86/*.c)
    set_source_files_properties(${avx2_sources} PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma;-mf16c;-mbmi2")
    target_sources(libemtri PRIVATE ${avx2_sources})
endif()

if(TEXT_FOUND)
    file(GLOB_RECURSE text_sources CONFIGURE_DEPENDS src/text/*.c src/chat/*.c src/engine/serving/*.c)
    target_sources(libemtri PRIVATE ${text_sources})
    target_link_libraries(libemtri PRIVATE PkgConfig::TEXT)
else()
    message(WARNING "PCRE2, utf8proc, jansson or xxHash is missing, so this build works on token ids only: it has bench, "
                    "eval --tokens and inspect model. `make` installs what is missing.")
endif()

if(TEXT_FOUND AND HTTP_FOUND)
    add_subdirectory(src/server)
elseif(TEXT_FOUND)
    message(WARNING "libmicrohttpd or zlib is missing, so this build has no `emtri serve`. `make` installs them.")
endif()
add_subdirectory(src/cli)

if(EMTRI_TESTS)
    enable_testing()
    add_subdirectory(tests)
endif()
