find_package(Threads REQUIRED)

add_library(base STATIC
    base/arena.c
    base/base.c
    base/clock.c
    base/config.c
    base/config_scan.c
    base/daemon.c
    base/error.c
    base/file.c
    base/flags.c
    base/idset.c
    base/log.c
    base/lookup.c
    base/out_of_memory.c
    base/pci.c
    base/reload.c
    base/spawn.c
    base/state_dir.c
    base/systemd.c
    base/tcp.c
    base/text.c
    base/units.c
    base/user.c
    base/user_names.c)
target_include_directories(base PUBLIC .)
target_link_libraries(base PUBLIC PkgConfig::xxhash Threads::Threads PRIVATE PkgConfig::libconfig)

add_library(gres STATIC
    gres/bind.c
    gres/budget.c
    gres/cores.c
    gres/freq.c
    gres/gres_conf.c
    gres/gres_lines.c
    gres/hardware.c
    gres/host_index.c
    gres/hostlist.c
    gres/match.c
    gres/merge.c
    gres/note.c
    gres/record.c
    gres/review.c
    gres/review_cores.c
    gres/review_counts.c
    gres/rules.c
    gres/share.c
    gres/slurm_conf.c
    gres/syntax.c
    gres/values.c
    gres/version.c)
target_link_libraries(gres PUBLIC base)

add_library(wire STATIC
    wire/address.c
    wire/attempt.c
    wire/card.c
    wire/checkpoint.c
    wire/claim_request.c
    wire/decode.c
    wire/degraded.c
    wire/device.c
    wire/fields.c
    wire/keys.c
    wire/labels.c
    wire/leader_search.c
    wire/load.c
    wire/message.c
    wire/process_names.c
    wire/report.c
    wire/targets.c
    wire/topology.c
    wire/use.c)
target_link_libraries(wire PUBLIC base schema)

add_library(auth STATIC auth/keygen.c auth/keyring.c auth/keyring_watch.c auth/token.c)
target_link_libraries(auth PUBLIC gres wire PRIVATE PkgConfig::zmq)

add_library(gres_pb STATIC
    gres_pb/clocks.c gres_pb/conf_files.c gres_pb/machine.c
    gres_pb/results.c)
target_link_libraries(gres_pb PUBLIC gres wire)

add_library(agent_ipc STATIC agent_ipc/agent.c agent_ipc/packet.c agent_ipc/socket.c)
target_link_libraries(agent_ipc PUBLIC wire PRIVATE gres)

add_library(wire_client STATIC wire/connection.c wire/handshake.c wire/requester.c)
target_link_libraries(wire_client PUBLIC wire PkgConfig::zmq)

# Separate from `wire`, so that clients link no czmq.
add_library(wire_socket STATIC wire/socket.c)
target_link_libraries(wire_socket PUBLIC wire_client PkgConfig::czmq)

add_library(auth_zap STATIC auth/zap.c)
target_link_libraries(auth_zap PUBLIC auth wire_socket)

add_library(render STATIC
    render/card.c
    render/clocks.c
    render/facts.c
    render/findings.c
    render/gpus.c
    render/hosts.c
    render/json.c
    render/nic.c
    render/node.c
    render/output.c
    render/table.c
    render/used_by.c
    render/width.c)
target_link_libraries(render PUBLIC wire PRIVATE gres PkgConfig::jansson)
