# The HTTP server. It sees the library only through the public headers.
file(GLOB page_files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/web/*.*)
add_custom_command(
    OUTPUT page_files.c
    COMMAND ${CMAKE_COMMAND} "-DFILES=${page_files}" -DOUTPUT=page_files.c -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake
    DEPENDS ${page_files} embed.cmake
    VERBATIM)

file(GLOB_RECURSE server_sources CONFIGURE_DEPENDS *.c)
add_library(emtri_server STATIC ${server_sources} page_files.c)
target_include_directories(emtri_server PRIVATE .)
target_link_libraries(emtri_server PUBLIC libemtri PRIVATE PkgConfig::HTTP)
