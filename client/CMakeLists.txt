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
target_include_directories(gpuroll PRIVATE .)
target_link_libraries(gpuroll PRIVATE wire_client render site)

install(TARGETS gpuroll)
