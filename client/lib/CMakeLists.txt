# The subscriber's logic, apart so that a simulation can run it.
add_library(client_stream_sync STATIC stream_sync.c mirror.c lean.c)
target_include_directories(client_stream_sync PUBLIC ..)
target_link_libraries(client_stream_sync PUBLIC gres wire)

add_library(libgpuroll SHARED client.c keeper.c oom_guard.c reading.c watch.c)
target_include_directories(libgpuroll PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
                                             $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(libgpuroll PRIVATE client_stream_sync wire_client)
# `nodelete`, because a connection that was given up may still be closing on a thread.
target_link_options(libgpuroll PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
                                       LINKER:-z,nodelete)
set_target_properties(libgpuroll PROPERTIES
    OUTPUT_NAME gpuroll
    EXPORT_NAME gpuroll
    SOVERSION 1
    VERSION 1.${PROJECT_VERSION_MINOR}.${PROJECT_VERSION_PATCH}
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
    PUBLIC_HEADER include/gpuroll.h)
install(TARGETS libgpuroll EXPORT gpuroll)

# Both sorts of package file find the library from their own place, so any prefix will do.
include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/gpuroll)
write_basic_package_version_file(gpurollConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT gpuroll NAMESPACE gpuroll:: FILE gpurollConfig.cmake DESTINATION ${package_folder})
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/gpurollConfigVersion.cmake DESTINATION ${package_folder})

file(RELATIVE_PATH prefix_from_pkgconfig ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
configure_file(gpuroll.pc.in gpuroll.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/gpuroll.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
