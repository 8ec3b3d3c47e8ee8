add_library(aggregator_kubernetes STATIC
    api.c cordon.c feed.c json.c options.c parse.c quantity.c sent.c sync.c watcher.c)
target_link_libraries(aggregator_kubernetes PUBLIC aggregator_drain aggregator_remote)
