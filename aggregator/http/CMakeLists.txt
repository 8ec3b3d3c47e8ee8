pkg_check_modules(microhttpd REQUIRED IMPORTED_TARGET libmicrohttpd)

# Each of the page's files becomes a row of the table in page_files.c.
file(GLOB names CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/page page/*.css page/*.html page/*.js)
set(rows "")
foreach(name ${names})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/${name})
    file(READ page/${name} hex HEX)
    string(REGEX REPLACE ".." "0x\\0," bytes ${hex})
    file(SIZE ${CMAKE_CURRENT_SOURCE_DIR}/page/${name} size)
    string(APPEND rows "{\"/${name}\", {(const uint8_t[]){${bytes}}, ${size}}},\n")
endforeach()
file(CONFIGURE OUTPUT page_files.inc CONTENT "${rows}")

add_library(aggregator_http STATIC api.c http.c metrics.c metrics_dcgm.c metrics_table.c options.c page_files.c
    request_queue.c routes.c scrape.c)
target_include_directories(aggregator_http PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(aggregator_http PUBLIC aggregator_core PRIVATE render PkgConfig::microhttpd)
