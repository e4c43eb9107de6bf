# Links the cmocka programs of this folder, and `emtri-faulty`, so that the calls in calls.c can be made to fail.
set(wrapped malloc calloc realloc posix_memalign strdup strndup mmap pthread_create asprintf
            fsync fallocate rename renameat2 linkat symlink write pwrite)
list(TRANSFORM wrapped PREPEND "LINKER:--wrap=")
# CUDA's static runtime would be wrapped too, and does not survive a failed allocation. The stand-in keeps it out.
add_library(faults OBJECT ${CMAKE_CURRENT_LIST_DIR}/sites.c ${CMAKE_CURRENT_LIST_DIR}/calls.c
                          ${PROJECT_SOURCE_DIR}/src/backend/cuda/absent.c)
target_include_directories(faults PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(faults PUBLIC PkgConfig::TEXT)
target_link_options(faults PUBLIC ${wrapped})

add_executable(emtri-faulty)
target_link_libraries(emtri-faulty PRIVATE emtri_cli faults)
configure_file(${PROJECT_SOURCE_DIR}/models/demo.gguf ${CMAKE_CURRENT_BINARY_DIR}/${EMTRI_DEMO_FILE} COPYONLY)

file(GLOB fault_tests CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_LIST_DIR} ${CMAKE_CURRENT_LIST_DIR}/*_test.c)
foreach(source ${fault_tests})
    string(REPLACE "_test.c" "" name ${source})
    target_link_libraries(faults_${name} PRIVATE faults)
endforeach()
