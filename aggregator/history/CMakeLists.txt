add_library(aggregator_history STATIC
    calendar.c
    fault_file.c
    file.c
    history.c
    ledger.c
    ledger_scan.c
    options.c
    read_faults.c
    read_idle.c
    read_job.c
    read_report.c
    read_series.c
    read_stragglers.c
    reader.c
    series_file.c
    writer.c)
target_link_libraries(aggregator_history PUBLIC aggregator_core PkgConfig::sqlite PkgConfig::zstd)
