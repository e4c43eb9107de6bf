# A project of its own, which uses the installed library: cmake -S examples -B example-build
cmake_minimum_required(VERSION 3.18)
project(answer LANGUAGES C)

find_package(emtri 0.3 REQUIRED)
add_executable(answer answer.c)
target_link_libraries(answer PRIVATE emtri::emtri)
