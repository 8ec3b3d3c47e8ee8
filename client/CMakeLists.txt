add_library(client STATIC lib/client.c)
target_include_directories(client PUBLIC .)
target_link_libraries(client PUBLIC wire PRIVATE PkgConfig::zmq)

add_executable(gpuroll
    cli/command_gpus.c
    cli/command_problems.c
    cli/command_topo.c
    cli/command_totals.c
    cli/invocation.c
    cli/main.c)
target_link_libraries(gpuroll PRIVATE client gres render)

install(TARGETS gpuroll)
