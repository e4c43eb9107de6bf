# Each instruction set's kernels are compiled for it alone, and are chosen at run time.
include(CheckCCompilerFlag)

set(cpu_folder ${PROJECT_SOURCE_DIR}/src/backend/cpu)
file(GLOB SIMD_SOURCES CONFIGURE_DEPENDS ${cpu_folder}/simd/*.c)
set(AVX2_FLAGS -mavx2 -mfma -mf16c -mbmi2)

# Makes the objects kernels_<name>, if the compiler knows the last of the FLAGS. A set that only adds SOURCES to
# another names that one as its BASE.
function(add_instruction_set name)
    cmake_parse_arguments(arg "" "BASE" "FLAGS;SOURCES" ${ARGN})
    if(NOT arg_BASE)
        set(arg_BASE ${name})
        list(APPEND arg_SOURCES ${SIMD_SOURCES})
    endif()
    list(GET arg_FLAGS -1 newest_flag)
    check_c_compiler_flag(${newest_flag} COMPILER_HAS_${name})
    if(NOT COMPILER_HAS_${name})
        message(WARNING "The compiler lacks ${newest_flag}, so this build has no ${name} kernels.")
        return()
    endif()
    add_library(kernels_${name} OBJECT ${arg_SOURCES})
    string(TOUPPER ${arg_BASE} layer)
    target_compile_definitions(kernels_${name} PRIVATE INSTRUCTION_SET=${arg_BASE} WITH_${layer})
    target_compile_options(kernels_${name} PRIVATE ${arg_FLAGS})
    target_include_directories(kernels_${name} PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
    target_sources(libemtri PRIVATE $<TARGET_OBJECTS:kernels_${name}>)
    set_property(SOURCE ${cpu_folder}/instruction_sets.c APPEND PROPERTY COMPILE_DEFINITIONS BUILT_${name})
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    set(avx512_flags ${AVX2_FLAGS} -mavx512f -mavx512dq -mavx512bw -mavx512vl -mavx512vnni)
    if(EMTRI_SANITIZE MATCHES "fuzzer") # no parser reaches the kernels
        return()
    endif()
    add_instruction_set(avx2 FLAGS ${AVX2_FLAGS})
    if(EMTRI_SANITIZE) # the other sets have the same sources, which take a minute each to instrument
        return()
    endif()
    add_instruction_set(avx_vnni FLAGS ${AVX2_FLAGS} -mavxvnni)
    if(TARGET kernels_avx_vnni) # the linter sees nearly all of it as the other two
        set_target_properties(kernels_avx_vnni PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
    endif()
    add_instruction_set(avx512 FLAGS ${avx512_flags})
    add_instruction_set(amx BASE avx512 FLAGS ${avx512_flags} -mavx512bf16 -mamx-tile -mamx-bf16
                        SOURCES ${cpu_folder}/x86/amx.c)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
    add_instruction_set(neon FLAGS -march=armv8.2-a+dotprod)
    add_instruction_set(i8mm BASE neon FLAGS -march=armv8.2-a+dotprod+i8mm SOURCES ${cpu_folder}/arm/i8mm.c)
endif()
