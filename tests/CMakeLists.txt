# Each tests/FOLDER/NAME_test.c is a cmocka program; those in conformance/ read the reference data and skip without it.
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
if(NOT TEXT_FOUND)
    message(FATAL_ERROR "The tests need PCRE2, utf8proc, jansson and xxHash. `make test` installs them.")
endif()

# The system's own Python comes first, since that is where a package manager puts numpy and pytest.
find_program(EMTRI_PYTHON python3 HINTS /usr/bin REQUIRED)
foreach(seed 0 1)
    add_custom_command(
        OUTPUT random-${seed}.gguf
        COMMAND ${CMAKE_COMMAND} -E env PYTHONPATH=${PROJECT_SOURCE_DIR}/tools ${EMTRI_PYTHON}
                ${CMAKE_CURRENT_SOURCE_DIR}/support/checkpoint.py random-${seed}.gguf ${seed}
        DEPENDS support/checkpoint.py ${PROJECT_SOURCE_DIR}/tools/architecture.py)
    add_custom_command(
        OUTPUT random-tower-${seed}.gguf
        COMMAND ${CMAKE_COMMAND} -E env PYTHONPATH=${PROJECT_SOURCE_DIR}/tools ${EMTRI_PYTHON}
                ${CMAKE_CURRENT_SOURCE_DIR}/support/vision_checkpoint.py random-tower-${seed}.gguf ${seed}
        DEPENDS support/vision_checkpoint.py ${PROJECT_SOURCE_DIR}/tools/architecture.py)
endforeach()

file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_library(test_support STATIC ${support_sources} random-0.gguf random-1.gguf random-tower-0.gguf random-tower-1.gguf)
target_include_directories(test_support PUBLIC ${PROJECT_SOURCE_DIR}/src .)
target_compile_definitions(test_support PUBLIC EMTRI_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
                                               EMTRI_TEST_BUILD_DIR="${CMAKE_CURRENT_BINARY_DIR}")
target_link_libraries(test_support PUBLIC libemtri PkgConfig::CMOCKA PkgConfig::TEXT)

file(GLOB test_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*_test.c)
foreach(source ${test_sources})
    string(REGEX REPLACE "(.*)/(.*)_test.c" "\\1_\\2" name ${source})
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE test_support)
    add_test(NAME ${name} COMMAND ${name})
    set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
endforeach()

# Each test_*.py file is a pytest run against the built program.
file(GLOB python_tests CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */test_*.py)
foreach(source ${python_tests})
    string(REGEX REPLACE "(.*)/test_(.*).py" "\\1_\\2_program" name ${source})
    add_test(NAME ${name} COMMAND ${EMTRI_PYTHON} -m pytest -q -p no:cacheprovider tests/${source}
             WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
    # pytest gives 5 for a file that skips itself whole.
    set_tests_properties(${name} PROPERTIES ENVIRONMENT EMTRI_PROGRAM=${PROJECT_BINARY_DIR}/emtri SKIP_RETURN_CODE 5)
    # The longest start first.
    if(source MATCHES "^conformance/")
        set_tests_properties(${name} PROPERTIES COST 1000)
    endif()
endforeach()

# The official SDKs and the chat page in a browser. `make test` installs their npm packages.
add_test(NAME clients COMMAND npm test WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/clients)
set_tests_properties(clients PROPERTIES ENVIRONMENT EMTRI_PROGRAM=${PROJECT_BINARY_DIR}/emtri)
add_subdirectory(clients)
add_subdirectory(fuzz)

if(EMTRI_EMULATION)
    include(cuda/tests.cmake)
    include(cluster/tests.cmake)
endif()
include(drafts/tests.cmake)
include(faults/tests.cmake)
include(instruction_sets/tests.cmake)

# A host's own GPU must not change what is tested. tools/gpu-check.sh is for that.
get_property(all_tests DIRECTORY PROPERTY TESTS)
set_property(TEST ${all_tests} APPEND PROPERTY ENVIRONMENT CUDA_VISIBLE_DEVICES=-1)

# The benchmarks of inner parts are built with the tests, whose helpers they use, and are run by hand.
file(GLOB benchmark_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/bench/*.c)
foreach(source ${benchmark_sources})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE test_support)
endforeach()
