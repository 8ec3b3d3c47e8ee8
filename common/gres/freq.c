#include "gres/freq.h"

#include "base/text.h"

#include <string.h>

#define PREFIX "gpu:"

static const char *const level_words[] = {
    [FREQ_LOW] = "low", [FREQ_MEDIUM] = "medium", [FREQ_HIGH] = "high", [FREQ_HIGHM1] = "highm1"};

struct parser {
    struct arena *arena;
    const char *text;
    struct freq_spec spec;
    struct error *err;
};

static bool reject(const struct parser *parser, const char *at, size_t length, const char *cause)
{
    return FAIL(parser->err, ERR_INVALID, "bad frequency spec '%.200s': '%.100s' at column %td %s",
                parser->text, arena_strndup(parser->arena, at, length), at - parser->text + 1,
                cause);
}

static bool parse_value(struct parser *parser, const char *at, size_t length,
                        struct freq_value *out)
{
    const char *word = arena_strndup(parser->arena, at, length);
    for (size_t level = FREQ_LOW; level < ARRAY_LEN(level_words); level++) {
        if (text_equal(word, level_words[level])) {
            *out = (struct freq_value){.level = (enum freq_level)level};
            return true;
        }
    }
    if (!length || word[strspn(word, "0123456789")])
        return reject(
            parser, at, length,
            out == &parser->spec.memory
                ? "is not low, medium, high, highm1 or a number of MHz"
                : "is not low, medium, high, highm1, a number of MHz, memory=VALUE or verbose");
    if (!text_to_u64(word, 10, &out->mhz) || out->mhz >= INT64_MAX)
        return reject(parser, at, length, "is too large");
    out->level = out->mhz ? FREQ_MHZ : FREQ_UNSET;
    return true;
}

static bool parse_item(struct parser *parser, const char *at, size_t length)
{
    const char *memory = text_after(at, "memory=");
    if (memory)
        return parse_value(parser, memory, length - (size_t)(memory - at), &parser->spec.memory);
    if (!text_equal(arena_strndup(parser->arena, at, length), "verbose"))
        return parse_value(parser, at, length, &parser->spec.graphics);
    parser->spec.verbose = true;
    return true;
}

static bool parse_part(struct parser *parser, const char *part, bool prefixed)
{
    const char *end = part + strcspn(part, ";"), *at = prefixed ? text_after(part, PREFIX) : part;
    if (!at)
        return reject(parser, part, (size_t)(end - part), "does not start with '" PREFIX "'");
    if (at == end)
        return reject(parser, part, (size_t)(end - part), "lacks a value, such as high");
    while (at < end) {
        size_t length = strcspn(at, ",;");
        if (length && !parse_item(parser, at, length))
            return false;
        at += length ? length : 1;
    }
    return true;
}

static bool parse(const char *text, bool prefixed, struct freq_spec *out, struct error *err)
{
    AUTO(arena) arena = arena_new();
    struct parser parser = {.arena = arena, .text = text, .err = err};
    if (!prefixed && !parse_part(&parser, text, false))
        return false;
    for (const char *at = prefixed ? text : text + strcspn(text, ";"); *at;) {
        size_t length = strcspn(at, ";");
        if (length && !parse_part(&parser, at, true))
            return false;
        at += length ? length : 1;
    }
    *out = parser.spec;
    return true;
}

bool freq_parse(const char *text, struct freq_spec *out, struct error *err)
{
    return parse(text, true, out, err);
}

bool freq_parse_option(const char *text, struct freq_spec *out, struct error *err)
{
    return parse(text, false, out, err);
}

bool freq_parse_either(const char *text, struct freq_spec *out, struct error *err)
{
    text = text_or(text, "");
    return parse(text, !*text || *text == ';' || text_after(text, PREFIX), out, err);
}

struct freq_spec freq_with_default(struct freq_spec spec, struct freq_spec fallback)
{
    return (struct freq_spec){spec.graphics.level ? spec.graphics : fallback.graphics,
                              spec.memory.level ? spec.memory : fallback.memory,
                              spec.verbose || fallback.verbose};
}

uint32_t freq_pick(struct freq_value value, const uint32_t *mhz, size_t count)
{
    switch (count ? value.level : FREQ_UNSET) {
    case FREQ_HIGH:
        return mhz[0];
    case FREQ_HIGHM1:
        return mhz[count > 1];
    case FREQ_MEDIUM:
        return mhz[(count - 1) / 2];
    case FREQ_LOW:
        return mhz[count - 1];
    case FREQ_MHZ:
        while (count > 1 && mhz[count - 1] < value.mhz)
            count--;
        return mhz[count - 1];
    default:
        return 0;
    }
}

char *freq_format(struct arena *arena, uint32_t graphics_mhz, uint32_t memory_mhz)
{
    struct strings items = {0};
    if (graphics_mhz)
        strings_add(arena, &items, arena_printf(arena, "%u", graphics_mhz));
    if (memory_mhz)
        strings_add(arena, &items, arena_printf(arena, "memory=%u", memory_mhz));
    return strings_join(arena, items, ",");
}
