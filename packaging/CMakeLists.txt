# What is installed beside the programs, and the Debian packages. portable/ has the other ones.
option(GPUROLL_PACKAGE "Install the settings files into /etc, as the packages do" OFF)

set(conf ${PROJECT_SOURCE_DIR}/conf)
set(data ${CMAKE_INSTALL_DATADIR}/gpuroll)
find_program(HELP2MAN help2man)

# describe_program(PROGRAM COMPONENT SECTION SUMMARY) gives it a man page and completion.
function(describe_program program component section summary)
    install(FILES completion.bash RENAME ${program} COMPONENT ${component}
            DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
    if(NOT HELP2MAN OR CMAKE_CROSSCOMPILING OR GPUROLL_TSAN)
        return()
    endif()
    set(sections ${CMAKE_CURRENT_SOURCE_DIR}/man/${program}.h2m ${CMAKE_CURRENT_SOURCE_DIR}/man/common.h2m)
    set(page ${CMAKE_CURRENT_BINARY_DIR}/${program}.${section})
    add_custom_command(
        OUTPUT ${page}.gz
        COMMAND ${CMAKE_COMMAND} -E cat ${sections} > ${page}.h2m
        COMMAND ${HELP2MAN} --no-info --section=${section} "--name=${summary}" --source=gpuroll
                --include=${page}.h2m --output=${page} $<TARGET_FILE:${program}>
        COMMAND sed -i "/^.SH EXAMPLES/a .nf" ${page} # One example on each line.
        COMMAND gzip -9nf ${page}
        DEPENDS ${program} ${sections}
        VERBATIM)
    add_custom_target(${program}-man ALL DEPENDS ${page}.gz)
    install(FILES ${page}.gz DESTINATION ${CMAKE_INSTALL_MANDIR}/man${section} COMPONENT ${component})
endfunction()

# describe_settings(COMPONENT) makes a man page of its commented settings file.
function(describe_settings component)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${conf}/${component}.conf)
    file(READ ${conf}/${component}.conf settings)
    string(REPLACE "\\" "\\e" settings "${settings}")
    string(REPLACE "-" "\\-" settings "${settings}")
    string(TOUPPER ${component} upper)
    set(page ${CMAKE_CURRENT_BINARY_DIR}/gpuroll-${component}.conf.5)
    configure_file(man/settings.5.in ${page} @ONLY)
    execute_process(COMMAND gzip -9nkf ${page} COMMAND_ERROR_IS_FATAL ANY)
    install(FILES ${page}.gz DESTINATION ${CMAKE_INSTALL_MANDIR}/man5 COMPONENT ${component})
endfunction()

describe_program(gpuroll-agent agent 8 "report a node's GPU inventory and load")
if(GPUROLL_AGENT_ONLY)
    set(daemons agent)
    set(components agent)
else()
    set(daemons agent aggregator)
    set(components agent aggregator client)
    describe_program(gpuroll client 1 "ask which GPUs a cluster has, and which are free")
    describe_program(gpuroll-sim client 1 "report a fleet of simulated GPU nodes")
    describe_program(gpuroll-aggregator aggregator 8 "merge GPU reports and answer queries")
endif()

foreach(component ${components})
    describe_settings(${component})
    # Only a package manager knows not to overwrite an admin's edits.
    if(GPUROLL_PACKAGE)
        install(FILES ${conf}/${component}.conf DESTINATION /etc/gpuroll COMPONENT ${component})
        install(DIRECTORY DESTINATION /etc/gpuroll/keys COMPONENT ${component})
    else()
        install(FILES ${conf}/${component}.conf DESTINATION ${data} COMPONENT ${component})
    endif()
    file(CONFIGURE OUTPUT ${component}/conffiles CONTENT "/etc/gpuroll/${component}.conf\n")
    string(TOUPPER ${component} upper)
    set(CPACK_DEBIAN_${upper}_PACKAGE_CONTROL_EXTRA ${CMAKE_CURRENT_BINARY_DIR}/${component}/conffiles)
endforeach()

foreach(daemon ${daemons})
    install(FILES ${conf}/gpuroll-${daemon}.service DESTINATION lib/systemd/system COMPONENT ${daemon})
    string(TOUPPER ${daemon} upper)
    foreach(script postinst prerm)
        configure_file(${script}.in ${daemon}/${script} @ONLY)
        list(APPEND CPACK_DEBIAN_${upper}_PACKAGE_CONTROL_EXTRA ${CMAKE_CURRENT_BINARY_DIR}/${daemon}/${script})
    endforeach()
endforeach()

if(NOT GPUROLL_AGENT_ONLY)
    install(FILES gpuroll.sysusers RENAME gpuroll.conf DESTINATION lib/sysusers.d COMPONENT aggregator)
    install(FILES ${conf}/alertmanager.yml ${conf}/alerts.yml ${conf}/grafana.json ${conf}/prometheus.yml
            DESTINATION ${data} COMPONENT aggregator)
    install(FILES ${conf}/demo.conf ${conf}/failover.conf ${conf}/scenario.conf DESTINATION ${data} COMPONENT client)
    install(CODE "set(source [[${PROJECT_SOURCE_DIR}]])
                  get_filename_component(manual [[${CMAKE_INSTALL_DOCDIR}]] ABSOLUTE BASE_DIR \${CMAKE_INSTALL_PREFIX})
                  include([[${CMAKE_CURRENT_SOURCE_DIR}/manual.cmake]])" COMPONENT client)
endif()

# `top` reads the library's mirror in place, so the two must be of one build. With a copy of its
# own, the client's package also installs by itself.
if(GPUROLL_PACKAGE AND NOT GPUROLL_AGENT_ONLY)
    # A header's relative path would be looked for in this folder.
    set_target_properties(libgpuroll PROPERTIES PUBLIC_HEADER ${PROJECT_SOURCE_DIR}/client/lib/include/gpuroll.h)
    install(TARGETS libgpuroll LIBRARY DESTINATION lib/gpuroll/client COMPONENT client NAMELINK_SKIP
            PUBLIC_HEADER DESTINATION ${CMAKE_INSTALL_INCLUDEDIR} COMPONENT library)
    set_target_properties(gpuroll PROPERTIES INSTALL_RPATH $ORIGIN/../lib/gpuroll/client)
endif()

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "gpuroll developers")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "GPU inventory service for clusters")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION admin)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS ${PROJECT_BINARY_DIR}/lib)

set(CPACK_COMPONENT_AGENT_DESCRIPTION "The agent, which runs on each GPU node.")
set(CPACK_COMPONENT_AGGREGATOR_DESCRIPTION "The aggregator, which runs on a head node.")
set(CPACK_COMPONENT_CLIENT_DESCRIPTION "The gpuroll command, the simulator and the manual.")
set(CPACK_COMPONENT_LIBRARY_DESCRIPTION "libgpuroll, with its header and the protocol's schema.")
set(CPACK_DEBIAN_AGENT_PACKAGE_DEPENDS pci.ids)
set(CPACK_DEBIAN_AGGREGATOR_PACKAGE_DEPENDS passwd)
set(CPACK_DEBIAN_AGGREGATOR_PACKAGE_RECOMMENDS ca-certificates)
set(CPACK_DEBIAN_LIBRARY_PACKAGE_NAME libgpuroll1)
set(CPACK_DEBIAN_LIBRARY_PACKAGE_SECTION libs)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
include(CPack)
