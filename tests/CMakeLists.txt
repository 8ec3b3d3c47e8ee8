pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)

# unit_test(NAME LIBRARY...) builds and registers unit/test_NAME.c.
function(unit_test name)
    add_executable(test_${name} unit/test_${name}.c)
    target_link_libraries(test_${name} PRIVATE ${ARGN} PkgConfig::cmocka)
    target_compile_definitions(test_${name} PRIVATE FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
    set_target_properties(test_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY .)
    add_test(NAME ${name} COMMAND test_${name})
endfunction()

unit_test(base base)
unit_test(flood_guard aggregator_core auth_zap)
target_sources(test_flood_guard PRIVATE ../aggregator/net/flood_guard.c)
unit_test(counters agent_collector)
unit_test(fleet aggregator_core)
target_sources(test_fleet PRIVATE ../agent/sim/fleet.c ../agent/sim/health.c)
target_include_directories(test_fleet PRIVATE ../agent)
unit_test(gone_nodes aggregator_core)
unit_test(history aggregator_history)
unit_test(hostlist gres PkgConfig::jansson)
unit_test(claims aggregator_core)
unit_test(queue aggregator_core)
unit_test(recording aggregator_history)
unit_test(consistency aggregator_core)
unit_test(lean client_stream_sync)
unit_test(pods aggregator_kubernetes)
unit_test(polls aggregator_core)
unit_test(share gres)
unit_test(stream aggregator_core client_stream_sync)
unit_test(topology wire)
unit_test(trends agent_collector)
unit_test(unclaimed aggregator_core)
unit_test(use aggregator_core)
unit_test(cluster aggregator_core)
unit_test(wire wire)

add_library(fake_nvml MODULE fake_nvml/fake_nvml.c fake_nvml/script.c)
target_compile_options(fake_nvml PRIVATE -Wno-missing-prototypes)

add_library(fake_amdgpu MODULE fake_amdgpu/fake_amdgpu.c)

add_library(fake_stalls MODULE fake_stalls/fake_stalls.c)

add_library(fake_intel MODULE fake_intel/fake_intel.c)
target_compile_options(fake_intel PRIVATE -Wno-missing-prototypes)

# It finds descriptors by name, so it needs them all.
add_executable(recode tools/recode.c)
target_link_libraries(recode PRIVATE -Wl,--whole-archive schema -Wl,--no-whole-archive render ${CMAKE_DL_LIBS})
set_target_properties(recode PROPERTIES ENABLE_EXPORTS ON RUNTIME_OUTPUT_DIRECTORY .)

# Tests build it against the installed library. This is for the linters.
add_library(controller_example OBJECT ../client/examples/controller/controller.c)
target_link_libraries(controller_example PRIVATE libgpuroll)

add_executable(library_user tools/library_user.c)
target_link_libraries(library_user PRIVATE libgpuroll m)
set_target_properties(library_user PROPERTIES RUNTIME_OUTPUT_DIRECTORY .)

add_executable(clock_holder tools/clock_holder.c)
target_link_libraries(clock_holder PRIVATE agent_ipc)

add_subdirectory(bench)
add_subdirectory(fuzz)
