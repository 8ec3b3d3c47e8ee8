add_library(client STATIC lib/client.c)
target_include_directories(client PUBLIC .)
target_link_libraries(client PUBLIC wire PRIVATE PkgConfig::zmq)

add_executable(gpuroll
    cli/command_check.c
    cli/command_generate.c
    cli/command_gpus.c
    cli/command_gres.c
    cli/command_jobs.c
    cli/command_problems.c
    cli/command_topo.c
    cli/command_totals.c
    cli/hardware.c
    cli/invocation.c
    cli/main.c)
target_link_libraries(gpuroll PRIVATE client render site)

install(TARGETS gpuroll)
