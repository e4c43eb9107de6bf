# The program through which test_networks.py reaches a draft network, on the CPU and on the emulated GPU.
add_executable(draft_driver ${CMAKE_CURRENT_LIST_DIR}/driver.c)
target_link_libraries(draft_driver PRIVATE test_support)
if(EMTRI_EMULATION)
    add_executable(draft_driver_emulated ${CMAKE_CURRENT_LIST_DIR}/driver.c)
    target_link_libraries(draft_driver_emulated PRIVATE emulated_backend)
endif()

# A network for the C tests, under a name by which no model finds it.
add_custom_command(
    OUTPUT random-draft.gguf
    COMMAND ${CMAKE_COMMAND} -E env PYTHONPATH=${PROJECT_SOURCE_DIR}/tools ${EMTRI_PYTHON}
            ${CMAKE_CURRENT_SOURCE_DIR}/support/draft_checkpoint.py random-draft.gguf
    DEPENDS support/draft_checkpoint.py support/checkpoint.py)
target_sources(faults_engine PRIVATE random-draft.gguf)
