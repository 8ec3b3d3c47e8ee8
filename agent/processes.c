#include "processes.h"

#include "base/text.h"
#include "base/user_names.h"
#include "cgroup.h"
#include "wire/process_names.h"

#include <string.h>

#define ACCOUNTS_LAST (10 * MINUTE)

/* How long one sample waits for the names of users that are new to the agent. */
#define DAEMON_PATIENCE (20 * MILLISECOND)
#define COMMAND_PATIENCE SECOND

struct account {
    uint64_t uid;
    const char *name; /* NULL if the sysroot has no such account. */
};

struct process_users {
    struct user_names *names;
    mono_ns deadline; /* For this sample's look-ups. */

    /* In a container, the host's accounts are under the sysroot. These were sought there. */
    struct arena *arena;
    struct account *accounts;
    size_t n_accounts;
    mono_ns expires_at;
};

struct process_users *process_users_new(void)
{
    struct process_users *users = xcalloc(1, sizeof(*users));
    users->names = user_names_new();
    users->arena = arena_new();
    return users;
}

void process_users_free(struct process_users *users)
{
    user_names_free(users->names);
    arena_free(users->arena);
    free(users);
}

static const char *read_account(const struct sample *sample, uint64_t uid)
{
    struct arena *arena = sample->arena;
    struct dir etc =
        dir_unrecorded(sample_dir(sample, sample->discovery->options->sysroot ? "/etc" : NULL));
    struct strings lines = strings_split(arena, dir_text(etc, "passwd"), "\n");
    for (size_t i = 0; i < lines.count; i++) {
        struct strings fields = strings_split(arena, lines.items[i], ":");
        uint64_t number;
        if (fields.count > 2 && text_to_u64(fields.items[2], 10, &number) && number == uid)
            return fields.items[0];
    }
    return NULL;
}

static char *find_name(struct process_users *users, const struct sample *sample, uint64_t uid)
{
    size_t i = 0;
    while (i < users->n_accounts && users->accounts[i].uid != uid)
        i++;
    if (i == users->n_accounts)
        ARENA_APPEND(users->arena, users->accounts, users->n_accounts,
                     (struct account){uid, arena_strdup(users->arena, read_account(sample, uid))});
    const char *name = users->accounts[i].name;
    if (!name)
        name = user_names_get(users->names, (uid_t)uid, sample->now, users->deadline);
    return text_clean_label(arena_strdup(sample->arena, name));
}

static void describe(struct process_users *users, const struct sample *sample, Pb__Process *process)
{
    struct arena *arena = sample->arena;
    struct dir dir = dir_sub(sample_dir(sample, "/proc"), "%u", process->pid);
    const char *status = dir_text(dir, "status"), *uids = text_field(arena, status, "Uid", ':');
    uint64_t uid;
    if (uids && text_take_u64(&uids, &uid) && uid <= UINT32_MAX) {
        PB_SET(process, uid, (uint32_t)uid);
        process->user = find_name(users, sample, uid);
    }

    process->name = dir_label(dir, "comm");
    if (!process->name)
        process->name = text_clean_label(text_field(arena, status, "Name", ':'));
    if (process_name_is_display_server(process->name) || process_name_is_monitor(process->name) ||
        process_name_is_among(process->name, sample->discovery->options->ignore_processes))
        PB_SET(process, ignored, true);

    struct cgroup_owner owner = cgroup_owner(arena, dir_text(dir, "cgroup"));
    process->job = owner.job;
    process->container = owner.container;
    process->pod_uid = owner.pod_uid;
}

static int compare_processes(const void *a, const void *b)
{
    return COMPARE((*(Pb__Process *const *)a)->pid, (*(Pb__Process *const *)b)->pid);
}

void processes_describe(struct process_users *users, struct sample *sample)
{
    if (sample->now >= users->expires_at) {
        arena_reset(users->arena);
        users->n_accounts = 0;
        users->expires_at = sample->now + ACCOUNTS_LAST;
    }
    users->deadline =
        clock_now() + (sample->discovery->options->one_shot ? COMMAND_PATIENCE : DAEMON_PATIENCE);

    bool confined = sample->discovery->n_gpus && !sample_sees_every_process(sample), hidden = false;
    for (size_t i = 0; i < sample->discovery->n_gpus; i++) {
        Pb__GpuLoad *load = sample->loads[i];
        hidden = hidden || (confined && load->has_processes_complete);
        PB_SET(load, processes_complete, load->processes_complete && !confined);
        sort(load->processes, load->n_processes, sizeof(*load->processes), compare_processes);
        for (size_t p = 0; p < load->n_processes; p++)
            describe(users, sample, load->processes[p]);
    }
    if (hidden)
        sample_warn(sample, "processes-hidden", "run it as root, in the host's PID namespace",
                    "the agent sees only some of the processes, as in a container");
}
