pkg_check_modules(curl REQUIRED IMPORTED_TARGET libcurl)

add_library(aggregator_remote STATIC remote.c)
target_link_libraries(aggregator_remote PUBLIC aggregator_core PkgConfig::jansson PRIVATE PkgConfig::curl)
