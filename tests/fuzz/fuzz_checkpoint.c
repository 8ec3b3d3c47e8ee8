/* The kubelet's checkpoint. Whatever the file holds, the node's report must stay acceptable. */
#include "fuzz.h"

#include "base/text.h"
#include "kubelet/parse.h"
#include "wire/checkpoint.h"

#define PATH "/checkpoint"

static bool take_checkpoint(struct arena *arena, struct bytes text)
{
    struct error err = {0};
    const Pb__KubeletCheckpoint *sent = checkpoint_parse(arena, PATH, text);
    const Pb__KubeletCheckpoint *received = check_sendable(arena, &sent->base);
    CHECK(checkpoint_check(received, &err));
    CHECK(!received->failure || text_after(received->failure, PATH ":"));
    for (size_t i = 1; i < received->n_entries; i++)
        CHECK(text_compare(received->entries[i - 1]->pod_uid, received->entries[i]->pod_uid) <= 0);
    for (size_t i = 1; i < received->n_resources; i++)
        CHECK(text_compare(received->resources[i - 1]->name, received->resources[i]->name) < 0);
    return !received->failure;
}

size_t fuzz_target(struct arena *arena, struct sections input)
{
    size_t accepted = 0;
    EACH_SECTION (section, input)
        if (section_is(section, "checkpoint"))
            accepted += take_checkpoint(arena, section->body);
    return accepted;
}
