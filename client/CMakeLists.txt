add_subdirectory(lib)

add_executable(gpuroll
    cli/child.c
    cli/claim_keeper.c
    cli/claim_part.c
    cli/check_fold.c
    cli/command_check.c
    cli/command_claims.c
    cli/command_faults.c
    cli/command_fit.c
    cli/command_generate.c
    cli/command_gpus.c
    cli/command_gres.c
    cli/command_history.c
    cli/command_jobs.c
    cli/command_keygen.c
    cli/command_problems.c
    cli/command_run.c
    cli/command_silences.c
    cli/command_topo.c
    cli/command_totals.c
    cli/command_watch.c
    cli/gpu_lock.c
    cli/hardware.c
    cli/invocation.c
    cli/job_env.c
    cli/main.c
    cli/fit_request.c
    cli/past_output.c
    cli/process_tree.c
    cli/progress.c
    cli/site_types.c
    cli/slurm_version.c
    cli/supervisor.c
    cli/visible_devices.c)
target_include_directories(gpuroll PRIVATE .)
target_link_libraries(gpuroll PRIVATE libgpuroll agent_ipc wire_client render gres_pb auth)
file(RELATIVE_PATH library_from_program ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(gpuroll PROPERTIES INSTALL_RPATH $ORIGIN/${library_from_program})

add_subdirectory(cli/top)

install(TARGETS gpuroll COMPONENT client)
