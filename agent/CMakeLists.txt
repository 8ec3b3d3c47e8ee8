# What the real agent and the simulator share.
add_library(agent_publisher STATIC aggregator_list.c publisher.c)
target_include_directories(agent_publisher PUBLIC .)
target_link_libraries(agent_publisher PUBLIC wire_socket)

add_library(agent_collector STATIC
    activity.c
    archive.c
    backends/amd/amdgpu.c
    backends/amd/gpu_metrics.c
    backends/amd/kfd.c
    backends/amd/ras.c
    backends/amd/telemetry.c
    backends/backend.c
    backends/clock_tables.c
    backends/device_state.c
    backends/fdinfo.c
    backends/gpu_fd_scan.c
    backends/gpu_fds.c
    backends/hwmon.c
    backends/intel/backend.c
    backends/intel/engines.c
    backends/intel/pmu.c
    backends/intel/render_node.c
    backends/nvidia_files.c
    backends/nvidia_proc.c
    backends/nvidia_users.c
    backends/nvml/api.c
    backends/nvml/backend.c
    backends/nvml/health.c
    backends/nvml/helper.c
    backends/nvml/identity.c
    backends/nvml/limits.c
    backends/nvml/links.c
    backends/nvml/measures.c
    backends/nvml/process_lists.c
    backends/nvml/reader.c
    backends/nvml/supervisor.c
    backends/nvml/worker.c
    backends/nvml/xid_events.c
    backends/pci_bus.c
    backends/pci_device.c
    backends/pci_names.c
    backends/rdma.c
    backends/readings.c
    backends/slurm_inputs.c
    backends/symptoms/adapters.c
    backends/symptoms/cards.c
    backends/symptoms/pcie.c
    backends/symptoms/trends.c
    backends/xid/backend.c
    backends/xid/catalog.c
    backends/xid/kernel_log.c
    cgroup.c
    collector.c
    counters.c
    cpu_topology.c
    device_params.c
    discovery.c
    faults.c
    freq/amd.c
    freq/driver.c
    freq/intel.c
    freq/nvidia.c
    health.c
    ini.c
    kept_files.c
    kubelet/file.c
    kubelet/parse.c
    lost_links.c
    processes.c
    identity.c
    state_file.c
    sysroot.c)
target_include_directories(agent_collector PUBLIC .)
target_link_libraries(agent_collector PUBLIC agent_ipc gres_pb auth PRIVATE PkgConfig::jansson ${CMAKE_DL_LIBS})

add_executable(gpuroll-agent
    capture.c
    control.c
    freq/authz.c
    freq/change.c
    freq/command.c
    freq/job.c
    freq/manager.c
    freq/saved.c
    freq/selection.c
    health_command.c
    health_server.c
    main.c
    service.c
    settings.c
    show.c)
target_link_libraries(gpuroll-agent PRIVATE agent_collector agent_publisher render auth_zap)
install(TARGETS gpuroll-agent COMPONENT agent)

if(NOT GPUROLL_AGENT_ONLY)
    add_executable(gpuroll-sim sim/fleet.c sim/health.c sim/main.c sim/scenario.c)
    target_link_libraries(gpuroll-sim PRIVATE agent_publisher gres)
    install(TARGETS gpuroll-sim COMPONENT client)
endif()
