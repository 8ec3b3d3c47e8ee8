# What the real agent and the simulator share.
add_library(agent_publisher STATIC publisher.c)
target_include_directories(agent_publisher PUBLIC .)
target_link_libraries(agent_publisher PUBLIC wire_socket)

add_library(agent_collector STATIC
    backends/amdgpu.c
    backends/hwmon.c
    backends/nvidia_proc.c
    backends/pci_bus.c
    backends/pci_names.c
    collector.c
    cpu_topology.c
    survey.c
    sysroot.c)
target_include_directories(agent_collector PUBLIC .)
target_link_libraries(agent_collector PUBLIC gres wire)

add_executable(gpuroll-agent main.c service.c settings.c show.c)
target_link_libraries(gpuroll-agent PRIVATE agent_collector agent_publisher render)

add_executable(gpuroll-sim sim/fleet.c sim/main.c sim/scenario.c)
target_link_libraries(gpuroll-sim PRIVATE agent_publisher gres)

install(TARGETS gpuroll-agent gpuroll-sim)
