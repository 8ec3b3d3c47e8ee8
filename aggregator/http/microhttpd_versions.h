/* libmicrohttpd's header, with what its versions back to 0.9.59, as on RHEL 8, lack. */
#pragma once
#include <microhttpd.h>
#include <string.h>

#if MHD_VERSION < 0x00097002
/* Callbacks return an int here, and an enum that has a negative value is compatible with that. */
enum MHD_Result {
    RESULT_IS_SIGNED = -1
};
#endif

#if MHD_VERSION < 0x00096400
struct sized_reader {
    enum MHD_Result (*read)(void *context, enum MHD_ValueKind kind, const char *name,
                            size_t name_size, const char *value, size_t value_size);
    void *context;
};

static inline int read_with_sizes(void *context, enum MHD_ValueKind kind, const char *name,
                                  const char *value)
{
    const struct sized_reader *reader = context;
    return reader->read(reader->context, kind, name, strlen(name), value,
                        value ? strlen(value) : 0);
}

#define MHD_get_connection_values_n(connection, kind, read, context)                               \
    MHD_get_connection_values(connection, kind, read_with_sizes,                                   \
                              &(struct sized_reader){read, context})
#endif

/* For MHD_OPTION_UNESCAPE_CALLBACK. A %00 would cut a path short, and in old versions a query too.
 * It becomes another control character, which is refused like the rest. */
static inline size_t unescape_without_nul(void *context, struct MHD_Connection *connection,
                                          char *text)
{
    (void)context;
    (void)connection;
    size_t size = MHD_http_unescape(text);
    for (size_t i = 0; i < size; i++)
        if (!text[i])
            text[i] = '\1';
    return size;
}
