/* The queries and their handlers. A handler returns its reply, or NULL after filling the query's
 * error. docs/development.md says how to add one. */
#pragma once
#include "core/query/query.h"

/* The table of queries. A row has the query's name, which is that of its member in Request and in
 * Reply, its handler, the least role that may ask it, and its flags from `struct query_type`. */
#define QUERY_TABLE(ROW)                                                                           \
    ROW(status, answer_status, ROLE_READER, .http = true)                                          \
    ROW(leader, answer_leader, ROLE_READER, .http = true)                                          \
    ROW(gpus, answer_gpus, ROLE_READER, .http = true)                                              \
    ROW(map, answer_map, ROLE_READER, .http = true)                                                \
    ROW(free, answer_free, ROLE_READER, .http = true)                                              \
    ROW(inventory, answer_inventory, ROLE_READER, .http = true)                                    \
    ROW(node, answer_node, ROLE_READER, .http = true)                                              \
    ROW(problems, answer_problems, ROLE_READER, .http = true)                                      \
    ROW(faults, answer_faults, ROLE_READER, .http = true)                                          \
    ROW(silences, answer_silences, ROLE_READER, .http = true)                                      \
    ROW(topo, answer_topo, ROLE_READER, .http = true)                                              \
    ROW(labels, answer_labels, ROLE_READER, .http = true)                                          \
    ROW(adapters, answer_adapters, ROLE_READER, .http = true)                                      \
    ROW(gres, answer_gres, ROLE_READER, .http = true)                                              \
    ROW(events, answer_events, ROLE_READER, .http = true)                                          \
    ROW(fit, answer_fit, ROLE_READER, .http = true)                                                \
    ROW(claims, answer_claims, ROLE_READER, .http = true)                                          \
    ROW(queue, answer_queue, ROLE_READER, .http = true)                                            \
    ROW(freq, answer_freq, ROLE_READER, .http = true)                                              \
    ROW(job, answer_job, ROLE_READER, .http = true)                                                \
    ROW(jobs, answer_jobs, ROLE_READER, .http = true)                                              \
    ROW(users, answer_users, ROLE_READER, .http = true)                                            \
    ROW(idle, answer_idle, ROLE_READER, .http = true)                                              \
    ROW(report, answer_report, ROLE_READER, .http = true)                                          \
    ROW(history, answer_history, ROLE_READER, .http = true)                                        \
    ROW(hardware, answer_hardware, ROLE_READER, .http = false)                                     \
    ROW(snapshot, answer_snapshot, ROLE_READER, .http = false)                                     \
    ROW(claim, answer_claim, ROLE_CONTROLLER, .writes = true)                                      \
    ROW(renew, answer_renew, ROLE_CONTROLLER, .writes = true)                                      \
    ROW(release, answer_release, ROLE_CONTROLLER, .writes = true)                                  \
    ROW(forget, answer_forget, ROLE_ADMIN, .writes = true)                                         \
    ROW(silence, answer_silence, ROLE_ADMIN, .writes = true)                                       \
    ROW(unsilence, answer_unsilence, ROLE_ADMIN, .writes = true)                                   \
    ROW(disable, answer_disable, ROLE_ADMIN, .writes = true)                                       \
    ROW(enable, answer_enable, ROLE_ADMIN, .writes = true)

/* For `free`, this declares Pb__FreeReply *answer_free(query, const Pb__FreeRequest *request). */
#define DECLARE_HANDLER(name, handler, ...)                                                        \
    __typeof__(((Pb__Reply *)NULL)->name) handler(                                                 \
        const struct query *query, const __typeof__(*((Pb__Request *)NULL)->name) *request);
QUERY_TABLE(DECLARE_HANDLER)
#undef DECLARE_HANDLER
