pkg_check_modules(microhttpd REQUIRED IMPORTED_TARGET libmicrohttpd)

add_executable(bench_floor floor.c)
target_link_libraries(bench_floor PRIVATE auth_zap)

add_executable(bench_probe probe.c)
target_link_libraries(bench_probe PRIVATE agent_publisher)

add_executable(bench_exporter exporter.c ../../agent/sim/fleet.c ../../agent/sim/health.c)
target_include_directories(bench_exporter PRIVATE ../../agent)
target_link_libraries(bench_exporter PRIVATE gres_pb auth PkgConfig::microhttpd)

add_executable(bench_core core.c ../../agent/sim/fleet.c ../../agent/sim/health.c)
target_include_directories(bench_core PRIVATE ../../agent)
target_link_libraries(bench_core PRIVATE aggregator_core)

add_executable(bench_history history.c)
target_link_libraries(bench_history PRIVATE aggregator_history)
