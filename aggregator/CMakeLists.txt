# The logic, with no socket, clock or file.
add_library(aggregator_core STATIC
    core/allocation.c
    core/core.c
    core/demand.c
    core/drain.c
    core/events.c
    core/filter.c
    core/history.c
    core/holder.c
    core/job_findings.c
    core/join.c
    core/journal.c
    core/lister.c
    core/nearness.c
    core/node.c
    core/obstacle.c
    core/offer.c
    core/placement.c
    core/query.c
    core/query_free.c
    core/query_gpus.c
    core/query_gres.c
    core/query_problems.c
    core/query_stream.c
    core/query_topo.c
    core/query_totals.c
    core/speakers.c
    core/tally.c
    core/told.c
    core/view.c)
target_include_directories(aggregator_core PUBLIC .)
target_link_libraries(aggregator_core PUBLIC site)

add_executable(gpuroll-aggregator
    broadcaster.c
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
