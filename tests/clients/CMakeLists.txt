if(NOT TARGET emtri_server)
    return()
endif()

# The program with its model's choices scripted from outside, for tools/agents. It lies beside the demo model.
add_executable(emtri_scripted scripted_tokens.c)
target_include_directories(emtri_scripted PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(emtri_scripted PRIVATE emtri_cli)
target_link_options(emtri_scripted PRIVATE LINKER:--wrap=em_scheduler_submit)
set_target_properties(emtri_scripted PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# The program with failed allocations that a test switches on and off, for tests/server/test_faults.py.
add_executable(emtri_switched fault_switch.c)
target_include_directories(emtri_switched PRIVATE ..)
target_link_libraries(emtri_switched PRIVATE emtri_cli faults)
set_target_properties(emtri_switched PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
