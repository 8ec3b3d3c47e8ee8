# Generates the C code of the schema. protobuf-c puts the package in front of every name, so it is
# given copies whose package is `pb`: Pb__Device, not Gpuroll__V1__Device. The package is no part
# of the encoding.
find_program(PROTOC_C protoc-c REQUIRED)

set(public gpuroll gpuroll_claim gpuroll_device gpuroll_faults gpuroll_fit gpuroll_history
    gpuroll_nic gpuroll_report gpuroll_row gpuroll_stream gpuroll_usage)
foreach(name IN LISTS public ITEMS gpuroll_cli gpuroll_local gpuroll_store)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${name}.proto)
    file(READ ${name}.proto text)
    string(REPLACE "package gpuroll.v1;" "package pb;" text "${text}")
    file(CONFIGURE OUTPUT ${name}.proto CONTENT "${text}" @ONLY)
    list(APPEND copies ${CMAKE_CURRENT_BINARY_DIR}/${name}.proto)
    list(APPEND generated ${name}.pb-c.c ${name}.pb-c.h)
endforeach()
list(TRANSFORM public APPEND .proto)
install(FILES ${public} DESTINATION ${CMAKE_INSTALL_DATADIR}/gpuroll/proto)

add_custom_command(
    OUTPUT ${generated}
    COMMAND ${PROTOC_C} -I${CMAKE_CURRENT_BINARY_DIR} --c_out=. ${copies}
    DEPENDS ${copies}
    VERBATIM)

add_library(schema STATIC ${generated})
target_include_directories(schema SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(schema PUBLIC PkgConfig::protobuf_c)
