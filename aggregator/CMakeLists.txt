# The logic, with no socket, clock or file.
add_library(aggregator_core STATIC
    core/allocation.c
    core/drain.c
    core/filter.c
    core/holder.c
    core/job_findings.c
    core/join.c
    core/node.c
    core/query.c
    core/query_free.c
    core/query_gpus.c
    core/query_gres.c
    core/query_problems.c
    core/query_topo.c
    core/query_totals.c
    core/speakers.c
    core/tally.c
    core/view.c)
target_include_directories(aggregator_core PUBLIC .)
target_link_libraries(aggregator_core PUBLIC site)

add_executable(gpuroll-aggregator
    main.c
    server.c
    settings.c
    slurm/command.c
    slurm/files.c
    slurm/link.c
    slurm/parse.c
    slurm/poller.c)
target_link_libraries(gpuroll-aggregator PRIVATE aggregator_core wire_socket)

install(TARGETS gpuroll-aggregator)
