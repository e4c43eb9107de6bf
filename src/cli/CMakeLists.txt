# Each group of commands is built if the libraries behind it were found.
set(sources main.c options.c model_options.c engine_options.c sampling_options.c draft_options.c console.c input.c
            manual.c completion.c ranks.c plan.c bench.c eval.c inspect_model.c)
if(TEXT_FOUND)
    list(APPEND sources run.c line_reader.c line_editor.c reply_printer.c media_options.c inspect_text.c
                        inspect_media.c convert.c)
endif()
if(TARGET emtri_server)
    list(APPEND sources serve.c serve_options.c)
endif()
if(HUB_FOUND)
    list(APPEND sources pull.c pull_console.c pull_fit.c pull_model.c)
endif()

add_library(emtri_cli OBJECT ${sources})
target_link_libraries(emtri_cli PUBLIC libemtri)
target_compile_definitions(emtri_cli PRIVATE HAS_TEXT=$<BOOL:${TEXT_FOUND}> HAS_EDITLINE=$<BOOL:${EDITLINE_FOUND}>
                                             HAS_SERVER=$<TARGET_EXISTS:emtri_server> HAS_HUB=$<BOOL:${HUB_FOUND}>)
if(EDITLINE_FOUND)
    target_link_libraries(emtri_cli PUBLIC PkgConfig::EDITLINE)
endif()
if(TARGET emtri_server)
    target_link_libraries(emtri_cli PUBLIC emtri_server)
endif()

add_executable(emtri)
target_link_libraries(emtri PRIVATE emtri_cli)
set_target_properties(emtri PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
configure_file(${PROJECT_SOURCE_DIR}/models/demo.gguf ${PROJECT_BINARY_DIR}/${EMTRI_DEMO_FILE} COPYONLY)
