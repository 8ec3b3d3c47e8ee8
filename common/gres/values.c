#include "gres/values.h"

#include "base/text.h"
#include "gres/hostlist.h"

#include <ctype.h>
#include <string.h>

bool gres_parse_count(const char *text, uint64_t *out)
{
    static const char letters[] = "KMGTP";
    uint64_t count, unit = 1;
    if (!text_take_u64(&text, &count))
        return false;
    if (*text) {
        const char *letter = strchr(letters, toupper((unsigned char)*text));
        bool decimal = strcasecmp(text + 1, "B") == 0;
        if (!letter || (text[1] && !decimal && strcasecmp(text + 1, "iB") != 0))
            return false;
        for (const char *step = letters; step <= letter; step++)
            unit *= decimal ? 1000 : 1024;
    }
    return !__builtin_mul_overflow(count, unit, out) && *out <= INT64_MAX;
}

bool gres_parse_files(struct gres_work *work, struct gres_source source, const char *text,
                      struct strings *out)
{
    static const char fix[] = "write it as in File=/dev/nvidia[0-3,6], with no spaces";
    struct error err;
    const struct hostlist *list = hostlist_parse(work->arena, text, &err);
    if (!list)
        return GRES_DIE(work, "bad-file-list", source, fix, "%s", err.message);
    if (!hostlist_count(list) || hostlist_count(list) > GRES_MAX_FILES)
        return GRES_DIE(work, "bad-file-list", source, fix, "a list names from 1 to %d files",
                        GRES_MAX_FILES);
    *out = hostlist_expand(work->arena, list);
    return true;
}

struct flag_words gres_parse_flags(const char *text)
{
    static const struct {
        const char *word;
        unsigned flag;
    } known[] = {
        {"CountOnly", GRES_COUNT_ONLY},
        {"explicit", GRES_EXPLICIT},
        {"env_uuid", GRES_ENV_UUID},
        {"one_sharing", GRES_ONE_SHARING},
        {"nvidia_gpu_env", GRES_NVIDIA},
        {"amd_gpu_env", GRES_AMD},
        {"intel_gpu_env", GRES_INTEL},
        {"opencl_env", GRES_OPENCL},
        {"no_gpu_env", 0},
        {"all_sharing", 0},
    };
    text = text_or(text, "");
    struct flag_words words = {.no_gpu_env = strcasestr(text, "no_gpu_env"),
                               .all_sharing = strcasestr(text, "all_sharing")};
    for (size_t i = 0; i < ARRAY_LEN(known); i++)
        words.flags |= strcasestr(text, known[i].word) ? known[i].flag : 0;

    for (const char *at = text; *(at += strspn(at, ", ")) && !words.unknown;
         at += strcspn(at, ", ")) {
        words.unknown = at;
        for (size_t i = 0; i < ARRAY_LEN(known); i++)
            if (strncasecmp(at, known[i].word, strlen(known[i].word)) == 0)
                words.unknown = NULL;
    }
    return words;
}

int gres_links_position(const char *text)
{
    AUTO(arena) arena = arena_new();
    struct strings items = strings_split(arena, text, ",");
    int own = -1;
    for (size_t i = 0; i < items.count; i++) {
        int64_t value;
        if (!text_to_i64(items.items[i], &value) || value < -2 || value > 1023 ||
            (value == -1 && own >= 0))
            return -1;
        own = value == -1 ? (int)i : own;
    }
    return own;
}

bool gres_parse_cores(const char *text, struct idset *out)
{
    AUTO(arena) arena = arena_new();
    size_t length = strlen(text);
    bool bracketed = length > 2 && text[0] == '[' && text[length - 1] == ']';
    return idset_parse(bracketed ? arena_strndup(arena, text + 1, length - 2) : text, out);
}
