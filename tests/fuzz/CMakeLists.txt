# The script `run` sets this, with the compiler and flags that go with it.
option(GPUROLL_LIBFUZZER "Link the fuzz targets with libFuzzer instead of a replaying main" OFF)

add_library(fuzz_support STATIC fuzz.c folder.c ../../agent/archive.c)
target_include_directories(fuzz_support PRIVATE ../../agent)
target_link_libraries(fuzz_support PUBLIC wire)

# Both are always compiled, so that neither rots.
add_library(fuzz_mutate OBJECT mutate.c)
add_library(fuzz_replay OBJECT replay.c)
target_link_libraries(fuzz_mutate PUBLIC fuzz_support)
target_link_libraries(fuzz_replay PUBLIC fuzz_support)

file(GLOB schemas ${PROJECT_SOURCE_DIR}/proto/*.proto)

# fuzzer(NAME SOURCES file... LIBRARIES library...) builds fuzz_NAME.c, and replays seeds/NAME.
function(fuzzer name)
    cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
    file(GLOB seeds CONFIGURE_DEPENDS seeds/${name}/*)
    add_custom_command(
        OUTPUT ${name}.encoded
        COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/encode_seeds.py seeds/${name} ${seeds}
        COMMAND ${CMAKE_COMMAND} -E touch ${name}.encoded
        DEPENDS encode_seeds.py ${seeds} ${schemas}
        VERBATIM)

    add_executable(fuzz_${name} fuzz_${name}.c ${arg_SOURCES} ${name}.encoded)
    target_link_libraries(fuzz_${name} PRIVATE ${arg_LIBRARIES})
    set_target_properties(fuzz_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY .)
    if(GPUROLL_LIBFUZZER)
        target_link_libraries(fuzz_${name} PRIVATE fuzz_mutate)
        target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
    else()
        target_link_libraries(fuzz_${name} PRIVATE fuzz_replay)
        add_test(NAME fuzz_${name} COMMAND fuzz_${name} seeds/${name})
    endif()
endfunction()

fuzzer(checkpoint LIBRARIES agent_collector)
fuzzer(core SOURCES ../../aggregator/slurm/parse_jobs.c ../../aggregator/slurm/parse_nodes.c
    ../../aggregator/slurm/parse_rules.c ../../aggregator/slurm/field.c
    LIBRARIES aggregator_kubernetes)
fuzzer(files SOURCES ../../agent/freq/saved.c ../../agent/sim/scenario.c LIBRARIES agent_collector)
fuzzer(stream_sync LIBRARIES client_stream_sync)
fuzzer(gres LIBRARIES gres_pb auth)
fuzzer(machine LIBRARIES agent_collector)
fuzzer(text LIBRARIES agent_collector aggregator_core)
