# Each folder here is a libFuzzer target: its C files become fuzz_FOLDER, and its seeds.py feeds it through run.py.
file(GLOB seed_scripts CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */seeds.py)
add_library(fuzz_support STATIC fuzz.c)
target_include_directories(fuzz_support PUBLIC .)
target_link_libraries(fuzz_support PUBLIC test_support)
add_custom_target(fuzzers)

foreach(script ${seed_scripts})
    get_filename_component(name ${script} DIRECTORY)
    file(GLOB sources CONFIGURE_DEPENDS ${name}/*.c)
    # Other builds only compile them, for the linter and the compiler's warnings.
    add_library(fuzz_${name}_objects OBJECT ${sources})
    target_link_libraries(fuzz_${name}_objects PUBLIC fuzz_support)
    if(EMTRI_SANITIZE MATCHES "fuzzer")
        add_executable(fuzz_${name})
        target_link_libraries(fuzz_${name} PRIVATE fuzz_${name}_objects)
        target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
        add_dependencies(fuzzers fuzz_${name})
        add_test(NAME fuzz_${name} COMMAND ${EMTRI_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/run.py $<TARGET_FILE:fuzz_${name}>)
        set_tests_properties(fuzz_${name} PROPERTIES TIMEOUT 0 ENVIRONMENT
                             "PYTHONPATH=${PROJECT_SOURCE_DIR}/tools:${PROJECT_SOURCE_DIR}/tests/support")
    endif()
endforeach()

if(TARGET emtri_server)
    target_link_libraries(fuzz_http_objects PUBLIC emtri_server)
endif()
