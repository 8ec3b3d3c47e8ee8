#include "http/routes.h"

#include "base/text.h"
#include "http/api.h"
#include "http/options.h"
#include "http/page_files.h"
#include "http/scrape.h"
#include "render/json.h"

#include <string.h>

#define MAX_SCRAPES 4 /* Enough for a pair of Prometheus servers that take both formats. */
#define LONGEST_SCRAPE (2 * MINUTE)
#define BLOCK_BYTES (64 * KIB)
#define TEXT "text/plain; charset=utf-8"

static const char *const headers[][2] = {
    {"Content-Security-Policy",
     "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
     "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
     "require-trusted-types-for 'script'"},
    {"X-Content-Type-Options", "nosniff"},
    {"Cross-Origin-Resource-Policy", "same-origin"},
    {"Cache-Control", "no-store"},
    {"Allow", "GET, HEAD"},
};

/* One request. */
struct exchange {
    struct routes *routes;
    struct MHD_Connection *connection;
    struct arena *arena;
    struct strings names, values; /* Of the query string. */
    bool show_names;
    struct error err;
};

/* Takes `response` over. */
static enum MHD_Result respond(struct exchange *exchange, unsigned status, const char *type,
                               struct MHD_Response *response)
{
    if (!response)
        out_of_memory();
    MHD_add_response_header(response, "Content-Type", type);
    for (size_t i = 0; i < ARRAY_LEN(headers); i++)
        MHD_add_response_header(response, headers[i][0], headers[i][1]);
    if (status == MHD_HTTP_UNAUTHORIZED)
        MHD_add_response_header(response, "WWW-Authenticate", "Bearer");
    enum MHD_Result result = MHD_queue_response(exchange->connection, status, response);
    MHD_destroy_response(response);
    return result;
}

static struct MHD_Response *constant(struct bytes content)
{
    return MHD_create_response_from_buffer(content.size, (void *)content.data,
                                           MHD_RESPMEM_PERSISTENT);
}

static enum MHD_Result send_json(struct exchange *exchange, unsigned status,
                                 const ProtobufCMessage *message)
{
    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    if (!out)
        out_of_memory();
    json_print_line(out, message);
    fclose(out);
    return respond(exchange, status, "application/json",
                   MHD_create_response_from_buffer(size, text, MHD_RESPMEM_MUST_FREE));
}

static enum MHD_Result send_error_as(struct exchange *exchange, unsigned status)
{
    Pb__Reply *reply = PB_NEW(exchange->arena, reply);
    reply->answer_case = PB__REPLY__ANSWER_ERROR;
    reply->error = error_to_message(exchange->arena, &exchange->err);
    return send_json(exchange, status, &reply->base);
}

static enum MHD_Result send_error(struct exchange *exchange)
{
    enum error_code code = exchange->err.code;
    return send_error_as(exchange, code == ERR_INVALID   ? MHD_HTTP_BAD_REQUEST
                                   : code == ERR_ABSENT  ? MHD_HTTP_NOT_FOUND
                                   : code == ERR_REFUSED ? MHD_HTTP_FORBIDDEN
                                                         : MHD_HTTP_SERVICE_UNAVAILABLE);
}

/* A scrape on its way to a client, which holds one of the MAX_SCRAPES places. */
struct download {
    struct routes *routes;
    struct scrape *scrape;
    mono_ns deadline;
};

static ssize_t continue_download(void *context, uint64_t position, char *out, size_t room)
{
    (void)position;
    struct download *download = context;
    if (clock_now() > download->deadline)
        return MHD_CONTENT_READER_END_WITH_ERROR;
    size_t size = scrape_read(download->scrape, out, room);
    return size ? (ssize_t)size : MHD_CONTENT_READER_END_OF_STREAM;
}

static void end_download(void *context)
{
    struct download *download = context;
    scrape_free(download->scrape);
    download->routes->scrapes--;
    free(download);
}

static const struct metrics_format *read_format(struct exchange *exchange)
{
    const char *name = "gpuroll";
    for (size_t i = 0; i < exchange->names.count; i++) {
        if (!text_equal(exchange->names.items[i], "format")) {
            error_set(&exchange->err, ERR_INVALID, "/metrics takes only 'format', not '%.100s'",
                      exchange->names.items[i]);
            return NULL;
        }
        name = exchange->values.items[i];
    }
    return metrics_find_format(name, &exchange->err);
}

static enum MHD_Result send_metrics(struct exchange *exchange)
{
    const struct metrics_format *format = read_format(exchange);
    if (!format)
        return send_error(exchange);

    struct download *download = xcalloc(1, sizeof(*download));
    *download = (struct download){exchange->routes, .deadline = clock_now() + LONGEST_SCRAPE};
    if (exchange->routes->scrapes++ < MAX_SCRAPES)
        download->scrape =
            scrape_take(exchange->routes->queue, format, exchange->show_names, &exchange->err);
    else
        error_set(&exchange->err, ERR_TIMEOUT, "%d scrapes are in progress; try again",
                  MAX_SCRAPES);
    if (!download->scrape) {
        end_download(download);
        return send_error(exchange);
    }
    return respond(exchange, MHD_HTTP_OK, "text/plain; version=0.0.4; charset=utf-8",
                   MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, BLOCK_BYTES,
                                                     continue_download, download, end_download));
}

static enum MHD_Result route(struct exchange *exchange, const char *path)
{
    struct request_queue *queue = exchange->routes->queue;
    struct page_file file;
    if (page_files_find(path, &file))
        return respond(exchange, MHD_HTTP_OK, file.type, constant(file.content));
    if (text_equal(path, "/metrics"))
        return send_metrics(exchange);
    if (text_equal(path, "/healthz"))
        return request_queue_ask_plain(queue, exchange->arena, "status", &exchange->err)
                   ? respond(exchange, MHD_HTTP_OK, TEXT, constant(bytes_of("ok\n")))
                   : send_error(exchange);

    const char *query = text_after(path, "/api/v1/");
    const ProtobufCMessage *answer = NULL;
    if (query)
        answer = api_ask(queue, exchange->arena, query, exchange->names, exchange->values,
                         exchange->show_names, &exchange->err);
    else
        error_set(&exchange->err, ERR_ABSENT, "there are /, /metrics, /healthz and /api/v1/QUERY");
    return answer ? send_json(exchange, MHD_HTTP_OK, answer) : send_error(exchange);
}

static enum MHD_Result read_argument(void *context, enum MHD_ValueKind kind, const char *name,
                                     size_t name_size, const char *value, size_t value_size)
{
    (void)kind;
    struct exchange *exchange = context;
    if (!text_is_clean(name, name_size) || (value && !text_is_clean(value, value_size)))
        error_set(&exchange->err, ERR_INVALID, "the query must be UTF-8 with no control character");
    else if (!value && name_size)
        error_set(&exchange->err, ERR_INVALID, "'%.100s' has no value", name);
    if (value) {
        strings_add(exchange->arena, &exchange->names, name);
        strings_add(exchange->arena, &exchange->values, value);
    }
    return MHD_YES;
}

/* A web site can point a name of its own at loopback, and then read what its visitor's browser
 * fetches from there. Such a request still bears that name. */
static bool check_host(struct exchange *exchange)
{
    const char *given = MHD_lookup_connection_value(exchange->connection, MHD_HEADER_KIND, "Host");
    if (!given || !exchange->routes->on_loopback)
        return true;
    size_t length = given[0] == '[' ? strcspn(given, "]") + 1 : strcspn(given, ":");
    const char *host = arena_strndup(exchange->arena, given, length);
    return strcasecmp(host, "localhost") == 0 ||
           http_options_host_is_numeric(exchange->arena, host) ||
           FAIL(&exchange->err, ERR_REFUSED,
                "on loopback, ask for localhost or a numeric address, not for '%.100s'", host);
}

/* A wrong token is an error, so that its owner finds out why the names are missing. */
static bool check_token(struct exchange *exchange)
{
    static const char scheme[] = "Bearer ";
    struct routes *routes = exchange->routes;
    const char *header =
        MHD_lookup_connection_value(exchange->connection, MHD_HEADER_KIND, "Authorization");
    const char *given =
        header && strncasecmp(header, scheme, strlen(scheme)) == 0 ? header + strlen(scheme) : NULL;
    pthread_mutex_lock(&routes->lock);
    bool admitted = !routes->needs_token || (given && token_matches(routes->token, given));
    exchange->show_names = admitted && !routes->hide_names;
    pthread_mutex_unlock(&routes->lock);
    return admitted || !given ||
           FAIL(&exchange->err, ERR_REFUSED,
                "that is not the token in the aggregator's " TOKEN_FILE);
}

enum MHD_Result routes_handle(void *context, struct MHD_Connection *connection, const char *path,
                              const char *method, const char *version, const char *upload,
                              size_t *upload_size, void **state)
{
    (void)version;
    (void)upload;
    bool reads = text_equal(method, "GET") || text_equal(method, "HEAD");
    if (*upload_size)
        return MHD_NO;
    /* An answer to the first call, before any body, would close the connection. */
    if (reads && !*state) {
        *state = context;
        return MHD_YES;
    }

    AUTO(arena) arena = arena_new();
    struct exchange exchange = {context, connection, .arena = arena};
    if (!reads) {
        error_set(&exchange.err, ERR_REFUSED, "HTTP is read-only: use GET or HEAD");
        return send_error_as(&exchange, MHD_HTTP_METHOD_NOT_ALLOWED);
    }
    if (!check_token(&exchange))
        return send_error_as(&exchange, MHD_HTTP_UNAUTHORIZED);
    MHD_get_connection_values_n(connection, MHD_GET_ARGUMENT_KIND, read_argument, &exchange);
    return check_host(&exchange) && !exchange.err.code ? route(&exchange, path)
                                                       : send_error(&exchange);
}
